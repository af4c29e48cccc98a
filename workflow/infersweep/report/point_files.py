"""Writes each point's pages, unless nothing that they show has changed."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import DecodeError, msgpack

from infersweep.analysis.grid import scenario_of
from infersweep.analysis.study import Study
from infersweep.disk import cache_file, file_state, write_atomically, write_if_changed
from infersweep.model.measurement import SAMPLES_FILE
from infersweep.model.observations import SERIES_FILE
from infersweep.report.links import PAGES, Links
from infersweep.report.point_page import failure_context, page_context
from infersweep.report.templating import Templates
from infersweep.store.judgements import audit_version

_SHARED = ("report.css", "point.js")


def write_point_pages(study: Study, templates: Templates, links: Links) -> None:
    results, pages = study.results, study.results.folder.path / PAGES
    stamps, wanted = _Stamps(results.folder.path, templates), set(_SHARED)
    for point in study.measured:
        entry, run = point.entry, results.folder.run(point.entry.name)
        if (file := f"{entry.name}.html") in wanted:
            continue
        wanted.add(file)
        shown = (entry.variant, entry.repeat, entry.labels, entry.stale, entry.slo, entry.judgement)
        inputs = (
            shown,
            entry.cost,
            point.values,
            point.record.model_dump_json(),
            links.of(entry),
            links.logs(entry),
        )
        files = [f"{run}/{name}" for name in (SAMPLES_FILE, SERIES_FILE, "report.md")]
        files.append(f"{pages}/{file}")
        if not stamps.holds(file, inputs, files):
            context = page_context(point, results.name, links)
            write_if_changed(run / "report.md", templates.fill("point.md.j2", **context))
            write_if_changed(pages / file, templates.fill("point.html.j2", **context))
            stamps.note(file, inputs, files)
    for failed in (entry for entry in results.entries if entry.failure):
        wanted.add(file := f"{failed.name}.html")
        context = failure_context(failed, scenario_of(failed.labels), results.name, links)
        write_if_changed(pages / file, templates.fill("point.html.j2", **context))
    if len(wanted) > len(_SHARED):
        for name in _SHARED:
            write_if_changed(pages / name, templates.fill(name))
    with suppress(FileNotFoundError):
        for outdated in {path.name for path in pages.iterdir()} - wanted:
            if outdated.endswith(".html"):
                (pages / outdated).unlink(missing_ok=True)
    stamps.save()


class _Stamps:
    """What each page was made from. They lie in the user's cache, since they are no result."""

    def __init__(self, folder: Path, templates: Templates) -> None:
        self._file, self._version = cache_file("pages", folder), audit_version() + templates.version
        self._old: dict[str, bytes] = {}
        self._new: dict[str, bytes] = {}
        with suppress(OSError, DecodeError):
            self._old = msgpack.decode(self._file.read_bytes(), type=dict[str, bytes])

    def holds(self, page: str, inputs: Any, files: list[str]) -> bool:
        if page in self._old:
            self.note(page, inputs, files)
        return page in self._old and self._new[page] == self._old[page]

    def note(self, page: str, inputs: Any, files: list[str]) -> None:
        told = msgpack.encode([self._version, inputs, *map(file_state, files)], enc_hook=vars)
        self._new[page] = hashlib.blake2b(told, digest_size=16).digest()

    def save(self) -> None:
        if self._new != self._old:
            with suppress(OSError):  # a read-only cache costs time, nothing else
                write_atomically(self._file, msgpack.encode(self._new), durable=False)
