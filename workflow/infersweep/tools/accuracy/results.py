"""Reads lm-eval's results file, in the layouts of 0.3 and 0.4."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

# For files that don't say which way a metric points.
_LOWER_IS_BETTER = {"perplexity", "ppl", "word_perplexity", "byte_perplexity", "bits_per_byte"}
_COUNTS = {"sample_len", "samples"}


class NoScoreError(Exception):
    """A task has no figure that could stand as its score."""


def read_scores(
    report: Mapping[str, Any], wanted: str | None = None
) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """The main score of each task that was asked for, and every figure of every task."""
    details = {
        task: figures for task, row in report["results"].items() if (figures := _figures(row))
    }
    members = report.get("group_subtasks") or {}
    inner = {task for group in members.values() for task in group}

    def scored(task: str) -> Iterator[str]:
        """A group that has no score of its own stands for its members."""
        if task in details or not members.get(task):
            yield task
        else:
            for member in members[task]:
                yield from scored(member)

    asked = [task for task in report["results"] if task not in inner]
    scores = {
        task: _main_score(report, task, details.get(task, {}), wanted)
        for outer in asked
        for task in scored(outer)
    }
    if not scores:
        raise NoScoreError("lm-eval scored no task; check accuracy.tasks")
    return scores, details


def _figures(row: Mapping[str, Any]) -> dict[str, float]:
    return {
        name.removesuffix(",none"): float(value)
        for name, value in row.items()
        if type(value) in (int, float) and math.isfinite(value) and name not in _COUNTS
    }


def _main_score(
    report: Mapping[str, Any], task: str, figures: dict[str, float], wanted: str | None
) -> float:
    """Gates take a drop for a loss, so only a metric where more is better can be the score."""
    rises = (report.get("higher_is_better") or {}).get(task) or {}
    usable = []
    for name in figures:
        metric = name.partition(",")[0]
        if not metric.endswith("_stderr") and rises.get(metric, metric not in _LOWER_IS_BETTER):
            usable.append(name)
    if not usable:
        raise NoScoreError(
            f"lm-eval gave {task} no figure where higher is better "
            f"(it gave {', '.join(figures) or 'none'}); choose a task that has one"
        )
    for name in usable:
        if wanted is None or wanted.removesuffix(",none") in (name, name.partition(",")[0]):
            return figures[name]
    raise NoScoreError(f"{task} has no {wanted}; set accuracy.metric to {' or '.join(usable)}")
