"""`run --dry-run`: prints what a run would do, and writes nothing."""

from dataclasses import replace

from infersweep.errors import ExitCode
from infersweep.pipeline import closing
from infersweep.pipeline.commands import work_lines
from infersweep.pipeline.run import Run
from infersweep.pipeline.selection import Work


def show(run: Run) -> ExitCode:
    run.choose_work()
    described = [work_lines(work, run.scheduler) for work in run.work]
    for work, lines in zip(run.work, described, strict=True):
        run.out.print(run.overview(work), style="bold")
        if tuning := work.results.tuning:
            from infersweep.report.tuning import status_lines

            lines = [f"  {line}" for line in status_lines(tuning)] + _a_sample(work, run)
        run.out.file.writelines(f"{line}\n" for line in lines)
        closing.print_warnings(work.results, run.out)
    return ExitCode.USAGE if run.plan.passed_over else ExitCode.OK


def _a_sample(work: Work, run: Run) -> list[str]:
    """A tuning chooses as it goes, so its first server stands for all."""
    plain = [block for block in work.blocks if not block.tuned]
    lines = work_lines(replace(work, blocks=tuple(plain)), run.scheduler)
    if tuned := next((block for block in work.blocks if block.tuned), None):
        sample = work_lines(replace(work, blocks=(tuned,)), run.scheduler)
        starts = [at for at, line in enumerate(sample) if line.startswith("    launch:")]
        lines += ["  It picks its trials as it goes. The first server's would be among these:"]
        lines += sample[: starts[1] if len(starts) > 1 else None]
    return lines
