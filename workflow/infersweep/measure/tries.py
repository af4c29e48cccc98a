"""Measures a point again when a suspension or a step of the clock has spoiled it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from infersweep.errors import MeasurementError
from infersweep.load.clocks import ClockWatch, clocks_watched
from infersweep.model.findings import EVERYTHING, Problem
from infersweep.model.records import PointRecord
from infersweep.model.settings import WorkloadFacts

MOST_TRIES = 3
_UNUSED_REPEATS = 1_000_000


class Tries:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._clocks = say, ClockWatch()
        self.earlier = 0
        self.other_draw = 0  # to add to the repeat, which seeds the prompts

    def until_undisturbed(self, measure: Callable[[], PointRecord]) -> PointRecord:
        while True:
            is_last, self._clocks = self.earlier + 1 == MOST_TRIES, ClockWatch()
            try:
                record = measure()
            except MeasurementError as error:
                # Time limits run on while a job is suspended.
                if not self._clocks.suspended_s:
                    raise
                if is_last:
                    problem = f"it was suspended in each of {MOST_TRIES} tries; at last: {error}"
                    raise MeasurementError("interrupted", problem, error.log_tail) from error
            else:
                spoiling = [each for each in record.validity.findings if EVERYTHING in each.spoils]
                if is_last or not Problem.INTERRUPTED.among(spoiling):
                    return record
            self.earlier += 1
            self._say("a suspension or a step of the clock spoiled it, so it is measured again")

    def draw_other_prompts(self) -> None:
        self.other_draw += _UNUSED_REPEATS

    @contextmanager
    def watching(self, window: AbstractContextManager[object]) -> Iterator[None]:
        with window, clocks_watched() as self._clocks:
            yield

    def add_facts(self, facts: WorkloadFacts) -> None:
        """The built-in client's workers watch their clocks too, and may have said more."""
        if self._clocks.suspended_s > facts.get("suspended_s", 0):
            facts["suspended_s"] = self._clocks.suspended_s
        if self._clocks.clock_step_s > facts.get("clock_step_s", 0):
            facts["clock_step_s"] = self._clocks.clock_step_s
        if self.earlier:
            facts["interrupted_tries"] = self.earlier
