"""Tells which points were measured on something that has since changed under their settings."""

from collections.abc import Iterable, Iterator, Mapping

from infersweep.model.records import Fingerprint, Record
from infersweep.schedulers import LOCAL, SCHEDULERS
from infersweep.store.results import Results
from infersweep.terminal import counted

_WORDS = {
    "engine_version": "the engine's version",
    "worker_version": "the workers' version",
    "image_digest": "the image's digest",
    "model_revision": "the model's revision",
    "gpus": "the GPU",
}


def stale_reasons(
    records: Iterable[tuple[str, str, Record]], here: Mapping[str, Fingerprint]
) -> dict[str, str]:
    """By name, for records given as (name, server id, record).

    What can be read here and now outranks the newest point: after a downgrade, the older points
    are the current ones again.
    """
    by_server: dict[str, list[tuple[str, Record]]] = {}
    for name, server_id, record in records:
        by_server.setdefault(server_id, []).append((name, record))
    reasons: dict[str, list[str]] = {}
    for server_id, group in by_server.items():
        group.sort(key=lambda pair: pair[1].provenance.ended_at or "", reverse=True)
        for field, words in _WORDS.items():
            known = [(name, getattr(record.provenance, field), record) for name, record in group]
            known = [entry for entry in known if entry[1]]
            if not known:
                continue
            current, where = getattr(here.get(server_id), field, None), "here"
            if not current or not _is_seen_from_here(field, known[0][2]):
                current, where = known[0][1], "in the newest point"
            for name, value, _ in known:
                if value != current:
                    reason = f"{words} was {_shown(value)}, and is {_shown(current)} {where}"
                    reasons.setdefault(name, []).append(reason)
    return {name: "; ".join(found) for name, found in reasons.items()}


def stale_warnings(results: Results) -> Iterator[str]:
    if stale := [entry.stale for entry in results.entries if entry.stale]:
        yield (
            f"{counted(len(stale), 'stale point')}: {stale[0]}. "
            "`infersweep run --redo stale` measures them again."
        )


def _is_seen_from_here(field: str, record: Record) -> bool:
    """A cluster's nodes share files with this machine, but not its GPUs, PATH or Docker daemon."""
    scheduler = SCHEDULERS.get(record.provenance.scheduler or "", LOCAL)
    if scheduler.is_local or field == "model_revision":
        return True
    return field != "gpus" and record.view.server.runtime.kind not in ("host", "docker")


def _shown(value: object) -> str:
    return " + ".join(value) if isinstance(value, list) else str(value)
