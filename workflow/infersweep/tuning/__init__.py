"""Chooses which points to measure, and names a winner. It reads and writes nothing."""
