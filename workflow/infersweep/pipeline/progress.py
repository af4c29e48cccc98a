"""Shows a run's progress from its blocks' events: live on a terminal, plain lines elsewhere."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from infersweep.measure.events import EventReader
from infersweep.measure.timeline import Timeline
from infersweep.pipeline.ledger import RunEntry
from infersweep.pipeline.pace import clock, seconds_left, time_spent, time_spent_line

# Seldom, since under the local profile this shares a machine with the measurement.
_POLL_S = 0.5
_MOST_BLOCKS_SHOWN = 8


class Progress:
    def __init__(
        self, run_folder: Path, run: RunEntry, console: Console, on_tick: Callable[[int, int], None]
    ) -> None:
        self.reader, self.run, self.console = EventReader(run_folder), run, console
        self.on_tick, self.total = on_tick, sum(map(len, run.blocks.values()))
        self.timelines: dict[str, Timeline] = {}  # by block
        self.concluded: set[tuple[str, str]] = set()  # blocks, with the names of their targets
        self.doing: dict[str, str] = {}  # by block
        self.left, self.left_at = "", 0.0
        self.last_tail: str | None = None
        self.live = Live(console=console, auto_refresh=False, transient=True)
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        if self.console.is_terminal:
            self.live.start()
        self.thread.start()

    def stop(self) -> None:
        self.stopping.set()
        self.thread.join()
        self._catch_up()
        self.live.stop()

    def _follow(self) -> None:
        while not self.stopping.wait(_POLL_S):
            self._catch_up()
            self.on_tick(len(self.concluded), self.total)
            if self.live.is_started:
                self.live.update(self._display(), refresh=True)

    def _catch_up(self) -> None:
        for block, event in self.reader.news():
            kind, title = event["kind"], event["text"]
            self.timelines.setdefault(block, Timeline()).add(event)
            if kind == "note":
                self.console.print(title, style="dim")
            elif kind == "launching":
                self.doing[block] = f"starting {event['engine']} for {title}"
                if not self.live.is_started:
                    self.console.print(self.doing[block])
            elif kind == "measuring":
                self.doing[block] = f"measuring {title}"
            elif kind in ("ended", "stopped"):
                self.doing.pop(block, None)
            elif kind in ("measured", "failed", "skipped", "kept"):
                self._conclude(block, event)

    def _conclude(self, block: str, event: dict[str, Any]) -> None:
        if not event.get("probe"):
            self.concluded.add((block, event["name"]))
        count = "  probe" if event.get("probe") else f"[{len(self.concluded)}/{self.total}]"
        outcome, style = outcome_text(event)
        left = "" if self.live.is_started or event.get("probe") else self._time_left()
        line = Text.assemble(f"{count} {event['text']}: ", (outcome, style))
        self.console.print(line + (f" ({left})" if left else ""))
        if (tail := event.get("log_tail")) and tail != self.last_tail:
            self.last_tail = tail
            self.console.print(
                "\n".join(f"    | {line}" for line in tail.splitlines()), style="dim"
            )

    def _time_left(self) -> str:
        """Worked out seldom, since it goes through all of the run's targets."""
        if len(self.concluded) == self.total:
            return ""
        if (now := time.time()) - self.left_at > _POLL_S + self.total / 1000:
            seconds = seconds_left(self.run, self.timelines, now)
            self.left = "" if seconds is None else f"about {clock(seconds)} left"
            self.left_at = now
        return self.left

    def time_spent(self) -> str | None:
        begun = [timeline for timeline in self.timelines.values() if timeline.jobs]
        return time_spent_line(time_spent(begun, time.time())) if begun else None

    def _display(self) -> Group:
        bar = Table.grid(padding=(0, 2))
        if self.total:  # a tuning has none
            done = len(self.concluded)
            words = f"{done}/{self.total} done", self._time_left()
            bar.add_row(ProgressBar(self.total, done, width=30), *words)
        doing = list(self.doing.values())[:_MOST_BLOCKS_SHOWN] or ["waiting for a block to start"]
        return Group(bar, *(Text(text, style="dim", no_wrap=True) for text in doing))


def outcome_text(event: dict[str, Any]) -> tuple[str, str]:
    """With its style."""
    if event["kind"] == "kept":
        return "measured already", ""
    if event["kind"] != "measured":
        return f"{'FAILED: ' * (event['kind'] == 'failed')}{event['error']}", "red"
    if "over" in event:
        best = event["best"]
        if unsettled := event.get("unsettled"):
            found = "unknown" if best is None else f"at least {best:g}"
            return f"{event['over']} {found}. {unsettled}", "yellow"
        return "no load meets the SLO" if best is None else f"{event['over']} up to {best:g}", ""
    figures = [
        form.format(event[key])
        for key, form in (
            ("output_tokens_per_s", "{:,.1f} tokens/s"),
            ("ttft_ms", "TTFT {:,.1f} ms"),
            ("requests_per_s", "{:,.1f} requests/s"),
            ("e2e_ms", "{:,.1f} ms each"),
        )
        if event.get(key) is not None
    ]
    text = ", ".join(figures) or "done"
    if event.get("valid", True) and event.get("withheld"):
        gone, codes = (", ".join(dict.fromkeys(event[key])) for key in ("withheld", "findings"))
        return f"{text}; withheld ({codes}): {gone}", "yellow"
    if event.get("valid", True):
        return text, ""
    return f"{text}, INVALID ({', '.join(event['findings'])})", "yellow"
