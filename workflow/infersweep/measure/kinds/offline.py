"""An engine's own benchmark, which loads the model itself and starts no server."""

from contextlib import closing
from pathlib import Path

from infersweep.config.experiment import PointSettings
from infersweep.config.runtime import Runtime
from infersweep.engines import ENGINES, known_errors
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.causes import explained
from infersweep.launch.deployment import LaunchContext
from infersweep.launch.endpoint import OfflineEngine
from infersweep.measure.describing import (
    imagined_context,
)
from infersweep.measure.fingerprints import fingerprint_at_launch
from infersweep.measure.kinds.kind import Program
from infersweep.measure.kinds.online import OnlineKind
from infersweep.measure.launch_run import LaunchRun
from infersweep.measure.tries import Tries
from infersweep.model.records import PointRecord
from infersweep.plan.targets import Target


class OfflineKind(OnlineKind):
    def takes(self, target: Target) -> bool:
        return target.settings.load.is_offline

    def runtime(self, settings: PointSettings) -> Runtime:
        return settings.server.runtime

    def check(self, target: Target) -> None:
        super().check(target)
        settings = target.settings
        if settings.observe.profilers:
            raise SettingError("observe.profilers", "`offline` starts no server to profile")
        if settings.accuracy or target.search:
            key = "accuracy" if settings.accuracy else "load.client"
            raise SettingError(key, "`offline` starts no server to score, or to search on")
        self.subject(settings, imagined_context(settings), Path())

    def programs(self, settings: PointSettings) -> list[Program]:
        return []

    def subject(self, settings: PointSettings, where: LaunchContext, files: Path) -> OfflineEngine:
        return ENGINES[settings.server.engine].describe_offline(settings, where)

    def try_once(self, target: Target, launch: LaunchRun, tries: Tries) -> PointRecord:
        settings = target.settings
        with launch.turn(target) as files, closing(launch):
            launch.outcomes.tell("measuring", target)
            engine = self.subject(settings, launch.new_context(), files)
            session = launch.session(settings.server.runtime, target)
            watch = launch.watch(target, files, None)
            try:
                began, measurement = self.send(target, launch, files, engine, watch, tries)
            except MeasurementError as error:
                if not error.log:
                    raise
                known = known_errors(settings.server)
                raise explained(error.kind, str(error), {error.log: 0}, known) from None
            launch.note_caveats(settings.server, files.glob("*.log"))
            launch.fingerprint = fingerprint_at_launch(settings.server, session)
            return self.record(target, launch, files, began, measurement, watch)
