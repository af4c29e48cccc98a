"""A running server's score on an evaluation."""

from dataclasses import replace
from pathlib import Path

from infersweep.config.experiment import PointSettings
from infersweep.config.runtime import Runtime
from infersweep.launch.endpoint import Endpoint, OfflineEngine
from infersweep.launch.process import Process
from infersweep.measure.describing import (
    tokenizer_of,
)
from infersweep.measure.kinds.kind import Kind, Program
from infersweep.measure.launch_run import LaunchRun
from infersweep.measure.provenance import now
from infersweep.model.records import AccuracyRecord, Record
from infersweep.plan.targets import Target
from infersweep.tools import accuracy


class AccuracyKind(Kind):
    category = "accuracy"

    def check(self, target: Target) -> None:
        assert target.settings.accuracy
        accuracy.check(target.settings.accuracy)

    def programs(self, settings: PointSettings) -> list[Program]:
        assert settings.accuracy
        return [("accuracy.runtime", settings.accuracy.runtime, accuracy.PROGRAM)]

    def describe(
        self, target: Target, subject: Endpoint | OfflineEngine, files: Path
    ) -> list[tuple[Process, Runtime]]:
        settings = target.settings
        assert settings.accuracy and isinstance(subject, Endpoint)
        scoring = accuracy.describe(settings.accuracy, subject, tokenizer_of(settings), files)
        return [(scoring, settings.accuracy.runtime)]

    def run(self, target: Target, launch: LaunchRun) -> Record:
        with launch.turn(target) as files, launch.serving(target, files) as server:
            settings, began = target.settings, now()
            assert settings.accuracy
            scores = accuracy.score(
                settings.accuracy,
                replace(server.endpoint, model=settings.load.model or server.endpoint.model),
                tokenizer_of(settings),
                files,
                launch.session(settings.accuracy.runtime, target),
                launch.checkpoint(settings.accuracy.timeout_s, "accuracy.timeout_s"),
            )
            fields = launch.fields(target, began, [scores.command], scores.version)
            return AccuracyRecord(**fields, scores=scores.scores, details=scores.details)
