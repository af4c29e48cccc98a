"""The server behind `engine: sim`. It runs as a process of its own, and needs no model."""
