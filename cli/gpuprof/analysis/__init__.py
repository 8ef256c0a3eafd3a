"""The answers to `analyze`, `summary` and `diff`, put together from the layers below."""
