"""Ends a run or a report: writes the files, prints the table, and names what is wrong."""

import os
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from infersweep import __version__
from infersweep.analysis.gates import failed_gates
from infersweep.disk import file_sha256, write_atomically
from infersweep.measure.locks import WORK_FOLDER
from infersweep.pipeline.terminal import counted
from infersweep.plan.identity import digest
from infersweep.plan.targets import Experiment
from infersweep.store.listing import LISTING_FILE, listing_of
from infersweep.store.results import Results


def templates_in(root: Path) -> Path | None:
    """A project's own report templates."""
    return folder if (folder := root / "config" / "templates").is_dir() else None


def refuse_unused_templates(root: Path) -> None:
    if folder := templates_in(root):
        from infersweep.report.templating import check_templates

        check_templates(folder)


def write_reports(
    experiment: Experiment | None, results: Results, templates: Path | None, *, force: bool = False
) -> Path:
    """Renders only if something that the reports show has changed."""
    from infersweep.report.render import render

    listing = listing_of(experiment).model_dump_json(exclude_none=True) if experiment else ""
    report = results.folder.path / "report.html"
    stamp_file = results.folder.path.parent / WORK_FOLDER / "rendered" / results.name
    inputs = _inputs(listing, results, templates)
    with suppress(OSError):
        if not force and stamp_file.read_text() == _stamp(inputs, results):
            return report
    if listing:
        write_atomically(results.folder.path / LISTING_FILE, listing + "\n", durable=False)
    report = render(results, templates)
    write_atomically(stamp_file, _stamp(inputs, results), durable=False)
    return report


def _inputs(listing: str, results: Results, templates: Path | None) -> str:
    states = [
        (entry.status, entry.stale, (r := entry.record or entry.failure) and r.provenance.ended_at)
        for entry in results.entries
    ]
    files = sorted(path for path in templates.rglob("*") if path.is_file()) if templates else []
    return digest([__version__, listing, states, [file_sha256(file) for file in files]])


def _stamp(inputs: str, results: Results) -> str:
    """A deleted or checked-out file changes it too."""
    with os.scandir(results.folder.path) as entries:
        files = sorted((e.name, e.stat().st_mtime_ns) for e in entries if e.is_file())
    return digest([inputs, files])


def print_warnings(results: Results, console: Console) -> None:
    """What a reader must not miss, even when nothing was measured."""
    entries = results.entries
    if stale := [entry for entry in entries if entry.stale]:
        console.print(
            f"{results.name}: {counted(len(stale), 'stale point')}: {stale[0].stale}. "
            "`infersweep run --redo stale` measures them again.",
            style="yellow",
        )
    if invalid := sum(entry.status == "invalid" for entry in entries):
        console.print(
            f"{results.name}: {counted(invalid, 'INVALID point')}, which win no comparison. "
            "`infersweep status` gives the causes; `infersweep run --redo invalid` measures again.",
            style="bold yellow",
        )


def gate_fails(results: Results, console: Console) -> bool:
    for reason in (reasons := failed_gates(results)):
        console.print(f"{results.name}: gate failed: {reason}", style="bold red")
    return bool(reasons)


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
