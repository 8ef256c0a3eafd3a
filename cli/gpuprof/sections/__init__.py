"""The parts of an analysis, as data. Their wording is in render/."""
