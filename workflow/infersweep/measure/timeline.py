"""What a block has done so far in its run, and where its time went, from its events."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from infersweep.measure.events import Event, EventReader, events_file, read_events

# In the three between `queued` and `over`, the block holds its GPUs.
Phase = Literal["queued", "starting", "measuring", "waiting", "over"]
HOLDING: tuple[Phase, ...] = ("starting", "measuring", "waiting")
_PHASE_AFTER: dict[str, Phase] = {
    "queued": "queued",
    "began": "starting",
    "launching": "starting",
    "measuring": "measuring",
    "measured": "waiting",
    "failed": "waiting",
    "stopped": "over",
    "ended": "over",
}
# A scheduler signals a job's server and its block together, and the server may go first.
_DIED_WITH_JOB_S = 5


@dataclass
class Timeline:
    phase: Phase = "queued"
    last: Event = field(default_factory=dict)  # the event that began the phase
    jobs: int = 0  # how many have begun; a block that runs out of time gets another
    gpus: int = 0
    is_finished: bool = False
    wants_more_time: bool = False
    interrupted: Event = field(default_factory=dict)  # what its last job did when it was stopped
    outcomes: dict[str, Event] = field(default_factory=dict)  # by the target's name
    probes: int = 0
    seconds: Counter[Phase] = field(default_factory=Counter)
    phases: Counter[Phase] = field(default_factory=Counter)  # how many of each are complete

    @classmethod
    def of(cls, run_folder: Path, block: str) -> "Timeline":
        timeline = cls()
        for event in read_events(events_file(run_folder, block))[0]:
            timeline.add(event)
        return timeline

    @property
    def progress(self) -> int:
        return len(self.outcomes) + self.probes

    def add(self, event: Event) -> None:
        kind = event["kind"]
        if kind == "began":
            self.jobs, self.gpus = self.jobs + 1, event["gpus"]
            self.wants_more_time, self.interrupted = False, {}
        elif kind == "ended":
            self.is_finished = True
        elif kind == "stopped":
            self._stop(event)
        elif event.get("probe"):
            self.probes += 1
        elif kind in ("measured", "failed", "skipped", "kept"):
            self.outcomes.setdefault(event["name"], event)
        # A failure may be told when no job runs.
        if kind in _PHASE_AFTER and (kind != "failed" or self.phase in HOLDING):
            self._enter(_PHASE_AFTER[kind], event)

    def _stop(self, event: Event) -> None:
        self.wants_more_time = event.get("wants_more_time", False)
        if self.wants_more_time or self.phase not in HOLDING:
            return
        self.interrupted = self.last
        for name, outcome in list(self.outcomes.items()):
            if outcome["kind"] != "measured" and event["at"] - outcome["at"] < _DIED_WITH_JOB_S:
                del self.outcomes[name]

    def _enter(self, phase: Phase, event: Event) -> None:
        # A requeued job that was killed tells no end, and its time in the queue is no GPU time.
        if self.phase in HOLDING and event["kind"] != "began":
            self.seconds[self.phase] += max(0, event["at"] - self.last["at"])
            self.phases[self.phase] += self.last["kind"] != "began"
        self.phase, self.last = phase, event

    def seconds_in(self, phase: Phase, now: float) -> float:
        """With the part that is still going on."""
        going_on = max(0, now - self.last["at"]) if phase == self.phase and self.last else 0
        return float(self.seconds[phase] + going_on)


def timelines_of(run_folder: Path) -> dict[str, Timeline]:
    """By block."""
    timelines: dict[str, Timeline] = {}
    for block, event in EventReader(run_folder).news():
        timelines.setdefault(block, Timeline()).add(event)
    return timelines
