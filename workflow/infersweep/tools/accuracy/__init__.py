"""Scores a live server with lm-eval."""

from infersweep.tools.accuracy.lm_eval import PROGRAM, Scores, check, describe, score

__all__ = ["PROGRAM", "Scores", "check", "describe", "score"]
