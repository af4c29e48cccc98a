"""The infersweep command."""
