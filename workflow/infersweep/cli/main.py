"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from infersweep import __version__
from infersweep.cli import (
    bench,
    bisection,
    compare,
    dvc,
    foreign,
    history,
    merge,
    project,
    report,
    run,
    status,
)
from infersweep.errors import ExitCode, UsageError
from infersweep.startup import spare_the_collector

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _add(name: str, command: Callable[..., None], *examples: str) -> None:
    lines = "\n".join(f"  infersweep {name} {example}" for example in examples)
    app.command(name, epilog=f"\b\nFor example:\n{lines}")(command)  # \b keeps the lines


_add("bench", bench.bench, "http://127.0.0.1:8000 --concurrency 1,8 --input-tokens 1000")
_add("run", run.run, "demo --dry-run", "mine.yaml --profile slurm --sweep load.concurrency=1,8")
_add("status", status.status, "demo", "demo --json")
_add("report", report.report, "demo")
_add("compare", compare.compare, "results-main results --metric ttft_ms.p50 > comment.md")
_add("history", history.history, "nightly")
_add("bisect", bisection.bisect, "nightly --over server.runtime.image=vllm:v1,vllm:v2,vllm:v3")
_add("merge", merge.merge, "../colleague/results", "origin/their-branch")
_add("cancel", run.cancel, "--results results")
_add("import", foreign.import_results, "old-runs/ --name before --set hardware=h100x8")
_add("convert", foreign.convert, "trtllm-job.yaml > config/experiments/job.yaml")
_add("init", project.init, "~/benchmarks")
_add("doctor", project.doctor, "demo", "mine.yaml --profile slurm --submit")
_add("schema", project.schema, "> experiment.schema.json")
app.command(hidden=True)(dvc.stage)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"infersweep {__version__}")
        raise typer.Exit


@app.callback()
def _infersweep(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark LLM inference: describe a sweep once, and measure only what is missing.

    Exit codes: 0 all measured; 1 a point failed or was skipped; 2 bad config or usage; 3 a gate
    failed.
    """


def main() -> None:
    spare_the_collector()
    try:
        app(prog_name="infersweep")
    except (UsageError, OSError) as error:
        from infersweep.terminal import print_error

        print_error(error)
        sys.exit(ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.POINT_FAILED)
