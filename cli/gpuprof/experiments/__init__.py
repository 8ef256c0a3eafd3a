"""Timed runs of an unedited job, which leave its files alone: `bench`, and `tune`."""
