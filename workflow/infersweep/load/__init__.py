"""Applies a load to a server and measures the replies."""
