"""Runs one block: its launches, and the points on each."""
