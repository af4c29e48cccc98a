"""Keeps Snakemake's own log to warnings and errors, since a run shows its progress by points."""

import logging

from snakemake.logging import logger

# The Slurm plugin says these for every job; leaving them to the partition is a choice here.
_ROUTINE = (
    "No job memory information",
    "No wall time information",
    "No SLURM account given",
    "Unable to guess SLURM account",
)


def hush() -> None:
    logger.addFilter(_is_worth_showing)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    if record.levelno < logging.WARNING:
        return "has been submitted with SLURM jobid" in record.getMessage()
    return not record.getMessage().startswith(_ROUTINE)
