"""A module for each finding, with its RULE."""
