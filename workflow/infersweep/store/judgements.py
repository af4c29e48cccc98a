"""Judges points as they are read, and remembers the outcome in the user's cache."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import DecodeError, msgpack

import infersweep
from infersweep.audit.limits import Limits
from infersweep.disk import cache_file, file_state, write_atomically
from infersweep.model.figures import withheld
from infersweep.model.findings import OUTPUT_TOKENS, Finding
from infersweep.model.judgement import Judgement
from infersweep.model.measurement import SAMPLES_FILE, Metrics
from infersweep.model.metrics import DISTRIBUTIONS
from infersweep.model.records import PointRecord, Validity
from infersweep.store.folder import ExperimentFolder

_Remembered = dict[str, tuple[str, Judgement]]  # by name: what it rests on, and the judgement


class Judgements:
    def __init__(self, folder: ExperimentFolder) -> None:
        self._runs = os.fspath(folder.run(""))
        self._file = cache_file("judgements", folder.path)
        self._known: _Remembered = {}
        self._is_changed = False
        with suppress(OSError, DecodeError):
            version, known = msgpack.decode(
                self._file.read_bytes(), type=tuple[str, _Remembered], dec_hook=_as_finding
            )
            self._known = known if version == audit_version() else {}

    def of(self, name: str, record: PointRecord, checksum: int, limits: Limits) -> Judgement:
        """`checksum` is of the file that `record` was read from."""
        samples = file_state(f"{self._runs}/{name}/{SAMPLES_FILE}")
        key = f"{checksum} {samples} {limits.key}"
        if (known := self._known.get(name)) and known[0] == key:
            return known[1]
        from infersweep.audit.judge import judge_stored  # a warm cache spares numpy's import

        judgement = judge_stored(record, Path(self._runs, name), limits)
        self._known[name], self._is_changed = (key, judgement), True
        return judgement

    def save(self) -> None:
        if self._is_changed:
            content = msgpack.encode((audit_version(), self._known), enc_hook=vars)
            with suppress(OSError):  # a read-only cache costs time, nothing else
                write_atomically(self._file, content, durable=False)


def apply_judgement(record: PointRecord, judgement: Judgement) -> None:
    """Gives a record in memory today's findings, and empties what they spoil for every reader."""
    if not judgement.findings and not record.validity.findings:
        return
    record.validity = Validity(valid=judgement.valid, findings=judgement.findings)
    metrics = record.metrics
    for name, statistics in _emptied(frozenset(withheld(judgement.findings))).items():
        vars(metrics.distribution(name) if name else metrics).update(statistics)
    if any(OUTPUT_TOKENS in finding.spoils for finding in judgement.findings):
        metrics.output_tokens = None


@cache
def _emptied(figures: frozenset[str]) -> dict[str, dict[str, None]]:
    """The stored fields of these figures, by their distribution; the others are under ""."""
    fields: dict[str, dict[str, None]] = {}
    for figure in figures:
        name, _, statistic = figure.partition(".")
        if name in DISTRIBUTIONS:
            fields.setdefault(name, {})[statistic] = None
        elif figure in Metrics.model_fields:
            fields.setdefault("", {})[figure] = None
    return fields


def _as_finding(kind: type, fields: Any) -> Finding:
    return Finding(**fields)


@cache
def audit_version() -> str:
    """Changes with the code that judges, so that no release has to remember to say so."""
    package = Path(infersweep.__file__).parent
    files = sorted(
        file for part in ("audit", "model", "store") for file in (package / part).glob("*.py")
    )
    code = b"".join(map(Path.read_bytes, files))
    return hashlib.sha256(infersweep.__version__.encode() + code).hexdigest()
