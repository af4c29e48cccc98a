"""Experiment and site files, read into strict typed settings."""
