"""Shows a run's progress from its blocks' events: live on a terminal, plain lines elsewhere."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from infersweep.measure.events import EventReader

# Seldom, since under the local profile this shares a machine with the measurement.
_POLL_S = 0.5
_MOST_BLOCKS_SHOWN = 8


class Progress:
    def __init__(
        self, run_folder: Path, total: int, console: Console, on_tick: Callable[[int], None]
    ) -> None:
        self.reader, self.total, self.console = EventReader(run_folder), total, console
        self.on_tick = on_tick
        self.outcomes: dict[str, dict[str, Any]] = {}  # by the target's name
        self.doing: dict[str, str] = {}  # by block
        self.began: float | None = None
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
            self.on_tick(len(self.outcomes))
            if self.live.is_started:
                self.live.update(self._display(), refresh=True)

    def _catch_up(self) -> None:
        for block, event in self.reader.news():
            kind, title = event["kind"], event["text"]
            self.began = self.began or time.monotonic()  # time in a queue predicts nothing
            if kind == "note":
                self.console.print(title, style="dim")
            elif kind == "launching":
                self.doing[block] = f"starting {event['engine']} for {title}"
                if not self.live.is_started:
                    self.console.print(self.doing[block])
            elif kind == "measuring":
                self.doing[block] = f"measuring {title}"
            elif kind == "ended":
                self.doing.pop(block, None)
            else:
                self._conclude(event)

    def _conclude(self, event: dict[str, Any]) -> None:
        if not event.get("probe"):
            self.outcomes[event["name"]] = event
        count = "  probe" if event.get("probe") else f"[{len(self.outcomes)}/{self.total}]"
        outcome, style = _outcome(event)
        left = "" if self.live.is_started or event.get("probe") else self._time_left()
        line = Text.assemble(f"{count} {event['text']}: ", (outcome, style))
        self.console.print(line + (f" ({left})" if left else ""))
        if (tail := event.get("log_tail")) and tail != self.last_tail:
            self.last_tail = tail
            self.console.print(
                "\n".join(f"    | {line}" for line in tail.splitlines()), style="dim"
            )

    def _time_left(self) -> str:
        done = sum(event["kind"] == "measured" for event in self.outcomes.values())
        left = self.total - len(self.outcomes)
        if not (done and left and self.began):
            return ""
        seconds = (time.monotonic() - self.began) / done * left
        return f"about {timedelta(seconds=round(seconds))} left"

    def _display(self) -> Group:
        bar = Table.grid(padding=(0, 2))
        done = len(self.outcomes)
        bar.add_row(
            ProgressBar(self.total, done, width=30), f"{done}/{self.total} done", self._time_left()
        )
        doing = list(self.doing.values())[:_MOST_BLOCKS_SHOWN] or ["waiting for a block to start"]
        return Group(bar, *(Text(text, style="dim", no_wrap=True) for text in doing))


def _outcome(event: dict[str, Any]) -> tuple[str, str]:
    if event["kind"] == "kept":
        return "measured already", ""
    if event["kind"] != "measured":
        return f"{'FAILED: ' * (event['kind'] == 'failed')}{event['error']}", "red"
    if "over" in event:
        best = event["best"]
        return "no load meets the SLO" if best is None else f"{event['over']} up to {best:g}", ""
    figures = [
        form.format(event[key])
        for key, form in (
            ("output_tokens_per_s", "{:,.1f} tokens/s"),
            ("ttft_ms", "TTFT {:,.1f} ms"),
        )
        if event.get(key) is not None
    ]
    text = ", ".join(figures) or "done"
    if event.get("valid", True):
        return text, ""
    return f"{text}, INVALID ({', '.join(event['findings'])})", "yellow"
