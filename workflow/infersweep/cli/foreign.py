"""`import` and `convert`: other tools' results and configs."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from infersweep.errors import UsageError

if TYPE_CHECKING:
    from infersweep.tools.foreign.importing import Outcome


def import_results(
    files: Annotated[list[Path], typer.Argument(help="Result files, or folders of them.")],
    results: Annotated[
        Path | None, typer.Option(help="The results folder; by default the project's.")
    ] = None,
    name: Annotated[str, typer.Option(help="The experiment to store them in.")] = "imported",
    variant: Annotated[
        str | None, typer.Option(help="The variant to store them as, to compare with others.")
    ] = None,
    sets: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PATH=VALUE", help="A setting that the files don't give."),
    ] = None,
) -> None:
    """Store results of vLLM, SGLang, aiperf, GuideLLM or InferenceX as points."""
    from infersweep.config.overrides import from_options
    from infersweep.config.site import read_site
    from infersweep.tools.foreign.import_settings import given_settings
    from infersweep.tools.foreign.importing import importer_for

    given = given_settings(from_options("--set", sets or []))
    tally: Counter[str] = Counter()
    refusals = []
    with importer_for(results or read_site().results, name, given, variant) as importer:
        for outcome in importer.import_paths(files):
            tally[outcome.status] += 1
            if outcome.record:
                typer.echo(_described(outcome, importer.folder.run(outcome.name)))
            else:
                refusals.append(f"{outcome.place}: {outcome.problem}")
        typer.echo(", ".join(f"{number} {status}" for status, number in tally.items()))
        if tally["added"] or tally["updated"]:
            typer.echo(f"report: {_report(importer.folder.path)}")
    if refusals:
        raise UsageError("\n".join(refusals))


def _described(outcome: "Outcome", files: Path) -> str:
    from infersweep.audit.judge import judge_stored
    from infersweep.audit.limits import Limits
    from infersweep.model.withholding import withheld_words
    from infersweep.store.judgements import apply_judgement

    assert outcome.record
    record = outcome.record.model_copy(deep=True)
    apply_judgement(record, judge_stored(record, files, Limits()))
    assert record.imported
    line = f"{outcome.place}: {outcome.status}: {record.imported.tool}"
    if rate := record.metrics.output_tokens_per_s:
        line += f", {rate:,.1f} output tokens/s"
    elif rate := record.metrics.total_tokens_per_s:
        line += f", {rate:,.1f} total tokens/s (prompts included)"
    if record.repeat > 1:
        line += f"; repeat {record.repeat} of the same known settings"
    if not record.validity.valid:
        grave = [each.message for each in record.validity.findings if each.spoils]
        line += f"; INVALID: {' '.join(grave)}"
    elif faults := record.validity.faults:
        line += f". {withheld_words(faults)}"
    return line


def _report(folder: Path) -> Path:
    from infersweep.report.render import render
    from infersweep.store.gather import gather_folder

    return render(gather_folder(folder))


def convert(
    file: Annotated[Path, typer.Argument(help="Another tool's config.")],
) -> None:
    """Print the experiment that equals a TensorRT-LLM or container-throughput config."""
    from infersweep.tools.foreign.convert import converted_text

    typer.echo(converted_text(file), nl=False)
