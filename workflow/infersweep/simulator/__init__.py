"""The server behind `engine: sim`. It runs as a process of its own, and needs no model."""

# In each reply, so that its numbers are labelled as simulated however it was started.
FINGERPRINT = "infersweep-simulator"
