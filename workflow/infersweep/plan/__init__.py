"""Expands an experiment into points, and gives each its identity."""
