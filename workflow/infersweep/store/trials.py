"""A tuning's journal: what each trial cost. What a trial showed is stored as any point is."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from infersweep.disk import write_atomically
from infersweep.errors import UsageError
from infersweep.model.records import SCHEMA_VERSION
from infersweep.store.folder import ExperimentFolder, refuse_newer

STOPPED = "stopped"


class Pairing(BaseModel, frozen=True, defer_build=True):
    """Which final a run belongs to."""

    leader: str  # the names of their first repeats
    baseline: str | None
    first_repeat: int


class Trial(BaseModel, defer_build=True):
    """It is written before it begins and while it runs, so that a killed one is paid for too."""

    schema_version: int = SCHEMA_VERSION
    point: str
    of: str  # the name of the point's first repeat
    repeat: int
    block: str
    began_at: str
    gpus: int
    launches: int
    seconds: float = 0  # with the launch
    start_seconds: float | None = None  # of a launch that worked
    # One that was killed stays `running`.
    state: Literal["running", "whole", "stopped", "failed"] = "running"
    pairing: Pairing | None = None


class Journal:
    def __init__(self, folder: ExperimentFolder) -> None:
        self.path = folder.path / "tuning"
        # A trial that was stopped early lies apart, where it can't pass for its whole point.
        self.stopped = ExperimentFolder(self.path / STOPPED)
        self._ended: dict[Path, Trial] = {}

    def trials(self) -> list[Trial]:
        """In the order in which they began."""
        files = (self.path / "trials").glob("*.json")
        trials = [self._ended.get(file) or self._read(file) for file in files]
        return sorted(trials, key=lambda trial: trial.began_at)

    def write(self, trial: Trial) -> None:
        digits = "".join(filter(str.isdigit, trial.began_at))[:17]
        file = self.path / "trials" / f"{digits}-{trial.point}.json"
        write_atomically(file, trial.model_dump_json(indent=1) + "\n")

    def _read(self, file: Path) -> Trial:
        try:
            trial = Trial.model_validate_json(file.read_bytes())
        except ValidationError:
            raise UsageError(
                f"{file} is damaged, or a newer infersweep wrote it. Deleting it loses no result, "
                "only what that trial cost"
            ) from None
        refuse_newer(file, trial.schema_version)
        if trial.state != "running":
            self._ended[file] = trial
        return trial
