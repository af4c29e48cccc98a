"""Keeps Snakemake's own log to warnings and errors, since a run shows its progress by points."""

import logging
from collections.abc import Callable

from snakemake.logging import logger

# The Slurm plugin says these for every job; leaving them to the partition is a choice here.
_ROUTINE = (
    "No job memory information",
    "No wall time information",
    "No SLURM account given",
    "Unable to guess SLURM account",
)


def hush(is_interrupted: Callable[[], bool]) -> None:
    """Jobs that end after Ctrl-C are no errors."""
    logger.addFilter(lambda record: not is_interrupted() and _is_worth_showing(record))


def _is_worth_showing(record: logging.LogRecord) -> bool:
    if record.levelno < logging.WARNING:
        return "has been submitted with SLURM jobid" in record.getMessage()
    return not record.getMessage().startswith(_ROUTINE)
