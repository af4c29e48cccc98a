"""Ends a run or a report: writes the files, prints the table, and names what is wrong."""

import os
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from infersweep import __version__
from infersweep.analysis.gates import failed_gates
from infersweep.disk import file_sha256, write_atomically
from infersweep.pipeline.tuning import write_tuning
from infersweep.plan.identity import digest
from infersweep.plan.targets import BENCH, Experiment
from infersweep.store.judgements import audit_version
from infersweep.store.listing import LISTING_FILE
from infersweep.store.locks import WORK_FOLDER
from infersweep.store.results import Results
from infersweep.store.staleness import stale_warnings
from infersweep.terminal import counted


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

    if experiment:
        write_tuning(results)
    listed = experiment and results.listing
    listing = listed.model_dump_json(exclude_none=True, by_alias=True) if listed else ""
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
    # Samples that come or go change how a point is judged.
    judged = [
        len(p.judgement.findings) + len(p.judgement.values) for p in results.points if p.judgement
    ]
    files = sorted(path for path in templates.rglob("*") if path.is_file()) if templates else []
    return digest(
        [
            __version__,
            audit_version(),
            listing,
            results.tuning and results.tuning.model_dump_json(),
            states,
            judged,
            sorted(results.folder.names()),  # the history shows points of other runs too
            [file_sha256(file) for file in files],
        ]
    )


def _stamp(inputs: str, results: Results) -> str:
    """A deleted or checked-out file changes it too."""
    with os.scandir(results.folder.path) as entries:
        files = sorted((e.name, e.stat().st_mtime_ns) for e in entries if e.is_file())
    return digest([inputs, files])


def print_warnings(results: Results, console: Console) -> None:
    """What a reader must not miss, even when nothing was measured."""
    for warning in stale_warnings(results):
        console.print(f"{results.name}: {warning}", style="yellow")
    if invalid := sum(entry.status == "invalid" for entry in results.entries):
        remedy = "`infersweep status` gives the causes; "
        remedy += "`infersweep run --redo invalid` measures again."
        if results.name == BENCH:
            remedy = "Mend the cause, and run `infersweep bench` again."
        console.print(
            f"{results.name}: {counted(invalid, 'INVALID point')}, left out of every comparison. "
            + remedy,
            style="bold yellow",
        )


def print_age(results: Results, run_id: str, console: Console) -> None:
    """Nothing tells us when a server that we didn't start has changed, or has gone."""
    times = sorted(
        record.provenance.ended_at
        for entry in results.entries
        if (record := entry.record) and record.provenance.ended_at
        if record.settings.get("server", {}).get("engine") == "external"
        if not (record.provenance.block or "").startswith(run_id)
    )
    if times:
        when = " to ".join(dict.fromkeys(at[:16].replace("T", " ") for at in (times[0], times[-1])))
        console.print(
            f"{results.name}: {counted(len(times), 'result')} measured earlier ({when} UTC), on "
            "an external server that may have changed since. Add `--redo all` to measure again.",
            style="yellow",
        )


def gate_fails(results: Results, console: Console) -> bool:
    for reason in (reasons := failed_gates(results)):
        console.print(f"{results.name}: gate failed: {reason}", style="bold red")
    return bool(reasons)
