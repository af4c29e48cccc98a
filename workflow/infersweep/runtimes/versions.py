"""Reads an installed package's version from an environment's files."""

import re
from pathlib import Path


def version_in(prefix: Path, package: str) -> str | None:
    wanted = _normalised(package)
    for info in sorted(prefix.glob("lib*/python*/*-packages/*.dist-info")):
        name, _, version = info.stem.rpartition("-")
        if _normalised(name) == wanted:
            return version
    for record in prefix.glob("conda-meta/*-*-*.json"):
        name, version, _ = record.stem.rsplit("-", 2)
        if _normalised(name) == wanted:
            return version
    return None


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
