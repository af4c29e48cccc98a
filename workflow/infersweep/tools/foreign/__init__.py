"""Reads the results and configs of other tools."""
