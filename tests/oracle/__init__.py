"""Seeded scenarios whose truth is known, against which every figure and answer is checked."""
