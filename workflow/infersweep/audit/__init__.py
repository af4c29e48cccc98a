"""Judges a stored point: a pure function of its facts and of today's limits."""
