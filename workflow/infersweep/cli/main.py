"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
from typing import Annotated

import typer

from infersweep import __version__
from infersweep.cli import compare, dvc, foreign, project, report, run, status
from infersweep.errors import ExitCode, UsageError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(run.run)
app.command()(status.status)
app.command()(report.report)
app.command()(compare.compare)
app.command()(run.cancel)
app.command("import")(foreign.import_results)
app.command()(foreign.convert)
app.command()(project.init)
app.command()(project.doctor)
app.command()(project.schema)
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
    gc.set_threshold(100_000)  # a large plan is many small objects, and none is garbage
    try:
        app(prog_name="infersweep")
    except (UsageError, OSError) as error:
        from infersweep.pipeline.terminal import print_error

        print_error(error)
        sys.exit(ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.POINT_FAILED)
