"""`merge`: finds the experiments of each source, adds them, and renews what follows from them."""

from collections.abc import Iterator
from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from infersweep.errors import UsageError
from infersweep.launch.revision import git
from infersweep.pipeline import closing, dvc_stages, revisions
from infersweep.pipeline.ledger import Ledger
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.planning import plan
from infersweep.pipeline.selection import current_results
from infersweep.plan.expand import is_safe_name
from infersweep.store.folder import ExperimentFolder
from infersweep.store.gather import experiment_folders
from infersweep.store.merge import merge_experiment, refuse_unmergeable
from infersweep.terminal import counted, shown


@dataclass(frozen=True)
class _Source:
    title: str
    folder: ExperimentFolder


class Merge:
    def __init__(self, request: RunOptions, console: Console) -> None:
        self.request, self.console = request, console
        self.root = request.site.root

    def add(self, names: list[str], into: str | None = None) -> None:
        """Each name is a folder or a git revision."""
        if into is not None and not is_safe_name(into):
            raise UsageError(f"--into {into!r} can't name an experiment's folder")
        with TemporaryDirectory(prefix="infersweep-") as scratch:
            sources = [
                source
                for number, name in enumerate(names)
                for source in self._sources(name, Path(scratch, str(number)))
            ]
            if into and len(found := {source.folder.path.name for source in sources}) > 1:
                raise UsageError(f"--into takes one experiment, not {', '.join(sorted(found))}")
            self._merge(sources, into)
        self.console.print(
            "`infersweep report` renews the reports. Under DVC, `dvc repro` does, and records them."
        )

    def resolve_conflict(self) -> None:
        """Git keeps both sides of dvc.lock until the last step, so a kill only means again."""
        conflicts = revisions.files_in_conflict(self.root)
        if revisions.LOCK not in conflicts:
            raise UsageError(
                "name results folders or git revisions to add. With none, this finishes a git "
                f"merge that stopped on {revisions.LOCK}, and there is no such merge here"
            )
        if "dvc.yaml" in conflicts or "config/config.yaml" in conflicts:
            raise UsageError("resolve and `git add` dvc.yaml and config/config.yaml first")
        if self.request.results.resolve() != self.request.site.results.resolve():
            raise UsageError("in a git merge, the results go to the folder that DVC tracks")
        with TemporaryDirectory(prefix="infersweep-") as scratch:
            sides = {"our side": revisions.OURS, "their side": revisions.THEIRS}
            sources = [
                source
                for title, side in sides.items()
                for source in self._recorded(title, side, Path(scratch, title))
            ]
            self._merge(sources, None)
        derived = [name for name in conflicts if Path(name).parent == dvc_stages.METRICS_FOLDER]
        others = [name for name in conflicts if name not in (revisions.LOCK, *derived)]
        if derived:
            git(self.root, "checkout", "--ours", "--", *derived)
        stages = ["measure", "metrics"] if not others and self._renew_reports() else ["measure"]
        for stage in revisions.join_locks(self.root):
            if stage not in dvc_stages.STAGES:
                self.console.print(f"Both sides ran the stage {stage}; dvc.lock keeps ours.")
        dvc_stages.make_datasets_folder(self.request)
        revisions.record_stages(self.root, stages)
        files = [revisions.LOCK, *derived, *[str(dvc_stages.METRICS_FOLDER)] * (len(stages) > 1)]
        if git(self.root, "add", "--", *files) is None:
            raise UsageError(f"git can't stage {', '.join(files)}; `git add` them yourself")
        # `dvc repro` rewrites these, and a commit of the older ones would name unpushed data.
        again = f"run `dvc repro`, `git add {' '.join(files)}`, "
        rest = f"resolve {', '.join(others)} and `git add` that, {again}" if others else ""
        self.console.print(f"{revisions.LOCK} is resolved. Now {rest}`git commit` and `dvc push`.")

    def _sources(self, name: str, scratch: Path) -> list[_Source]:
        path, commit = Path(name).expanduser(), revisions.commit_of(self.root, name)
        # A colleague's whole project is as good as its results folder.
        folders = experiment_folders(path / "results") or experiment_folders(path)
        if folders and commit:
            raise UsageError(f"{name} is a folder and a revision; write ./{name} or {commit[:12]}")
        if folders:
            return [_Source(name, ExperimentFolder(folder.resolve())) for folder in folders]
        if not commit and not path.is_dir():
            raise UsageError(f"{name} is no folder and no git revision; `git fetch` may bring it")
        if not (sources := commit and self._recorded(name, commit, scratch)):
            raise UsageError(f"{name} holds no results")
        return sources

    def _recorded(self, title: str, revision: str, scratch: Path) -> list[_Source]:
        results = self.request.site.results
        tracked = results.relative_to(self.root) if results.is_relative_to(self.root) else results
        try:
            revisions.lay_out(self.root, revision, tracked.as_posix(), scratch)
        except UsageError as error:
            raise UsageError(f"{title}: {error}") from None
        return [_Source(title, ExperimentFolder(path)) for path in experiment_folders(scratch)]

    def _merge(self, sources: list[_Source], into: str | None) -> None:
        results = self.request.results
        if experiment_folders(results) == [results]:
            raise UsageError(f"{results} is one experiment's folder; name the folder above it")
        targets = [ExperimentFolder(results / (into or s.folder.path.name)) for s in sources]
        for source, target in zip(sources, targets, strict=True):
            if source.folder.path == target.path.resolve():
                raise UsageError(f"{source.title} is the results folder itself")
            refuse_unmergeable(source.folder)
        ledger = Ledger(results)
        ledger.take()
        ledger.wait_until_idle(self.console.print)
        for source, target in zip(sources, targets, strict=True):
            for line in _merged(source, target):
                self.console.print(line)

    def _renew_reports(self) -> bool:
        """Whether it worked. `dvc repro` meets the same mistake, and names it."""
        with suppress(UsageError), chdir(self.root):
            request = replace(self.request, experiments=self.request.site.experiments)
            for experiment in plan(request).experiments:
                results = current_results(experiment, request)
                closing.write_reports(experiment, results, closing.templates_in(self.root))
            dvc_stages.metrics(request)
            return True
        return False


def _merged(source: _Source, target: ExperimentFolder) -> Iterator[str]:
    merged = merge_experiment(source.folder, target)
    yield (
        f"{target.path.name}, from {source.title}: {counted(merged.added, 'result')} added, "
        f"{merged.present:,} already here, {len(merged.overlaps):,} measured on both sides"
    )
    for each in merged.overlaps:
        winner = f"the one from {source.title}" if each.theirs_counts else "the one that was here"
        yield (
            f"  {each.name}: {winner} counts, as {each.why}; the other is kept in "
            f"{shown(each.kept)}"
        )
    for name in merged.corrupt:
        yield f"  {name} is corrupt in {source.title}, and was left out"
