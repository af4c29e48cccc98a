"""What the plan, the preflight, the dry run and a block ask of a kind of measurement."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from infersweep.config.experiment import PointSettings
from infersweep.config.runtime import Runtime
from infersweep.errors import MeasurementError, UsageError
from infersweep.launch.deployment import Deployment, LaunchContext
from infersweep.launch.endpoint import Endpoint, OfflineEngine
from infersweep.launch.process import Process
from infersweep.measure.describing import (
    deployment_of,
)
from infersweep.measure.launch_run import LaunchRun
from infersweep.model.records import Record
from infersweep.plan.targets import Target

Program = tuple[str, Runtime, str | None]  # a runtime's dotted key, itself, and what it must have


class Kind:
    category: ClassVar[str] = "points"  # the folder of its records
    resumes: ClassVar[bool] = False  # it runs even if stored, and measures only what it lacks

    def takes(self, target: Target) -> bool:
        return target.category == self.category

    def check(self, target: Target) -> None:
        """Raises SettingError for what can't work. Probes nothing."""
        raise NotImplementedError

    def programs(self, settings: PointSettings) -> list[Program]:
        """What it runs besides the engine."""
        return []

    def subject(
        self, settings: PointSettings, where: LaunchContext, files: Path
    ) -> Deployment | OfflineEngine:
        """What it measures."""
        return deployment_of(settings, where, files)

    def describe(
        self, target: Target, subject: Endpoint | OfflineEngine, files: Path
    ) -> list[tuple[Process, Runtime]]:
        """The commands that `run` would start against the subject. Writes nothing."""
        raise NotImplementedError

    def run(self, target: Target, launch: LaunchRun) -> Record:
        """Returns the record for the block to store. Raises MeasurementError."""
        raise NotImplementedError


@contextmanager
def as_measurement_error() -> Iterator[None]:
    try:
        yield
    except MeasurementError:
        raise
    except (UsageError, OSError) as error:
        raise MeasurementError("environment", str(error)) from error
    except Exception as error:  # a fault of ours must not cost the block's other points
        raise MeasurementError("internal", repr(error), traceback.format_exc()) from error
