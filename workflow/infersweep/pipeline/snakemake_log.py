"""Keeps Snakemake's own log to warnings and errors, since a run shows its progress by points."""

import logging
from collections.abc import Callable

from snakemake.logging import logger

# A run's last lines say this better.
_ROUTINE = ("Exiting because a job execution failed", "At least one job did not complete")


def hush(is_interrupted: Callable[[], bool]) -> None:
    """Jobs that end after Ctrl-C are no errors."""
    logger.addFilter(lambda record: not is_interrupted() and _is_worth_showing(record))


def _is_worth_showing(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING and not record.getMessage().startswith(_ROUTINE)
