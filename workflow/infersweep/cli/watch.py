"""`status --watch`."""

import json
import time
from contextlib import nullcontext, suppress
from typing import Any

from rich.live import Live
from rich.text import Text

from infersweep.cli.status_report import run_state, status_lines, status_of
from infersweep.pipeline.ledger import Ledger
from infersweep.pipeline.options import RunOptions
from infersweep.terminal import plain_console

_EVERY_S = 2.0
_WITH_JOBS_EVERY_S = 5.0  # each look asks the scheduler
_MOST_SHARE_OF_A_CORE = 0.05  # it may share its machine with a measurement


def watch_status(request: RunOptions, *, as_json: bool) -> dict[str, Any]:
    """Redraws a terminal; elsewhere, prints the state whenever something has happened."""
    console, ledger = plain_console(), Ledger(request.results)
    state, shown, read_again_at = status_of(request), None, 0.0
    counted = _concluded(state)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with suppress(KeyboardInterrupt), live if console.is_terminal else nullcontext():
        while _goes_on(state):
            if console.is_terminal and not as_json:
                live.update(Text("\n".join(status_lines(state))), refresh=True)
            elif (news := _what_happened(state)) != shown:
                shown = news
                _print(state, as_json)
            time.sleep(_WITH_JOBS_EVERY_S if state["jobs"] else _EVERY_S)
            state |= run_state(ledger)
            # Reading all results costs far more than reading the run's events.
            is_due = _concluded(state) != counted and time.monotonic() > read_again_at
            if is_due or not _goes_on(state):
                began = time.process_time()
                state = status_of(request)
                counted, took_s = _concluded(state), time.process_time() - began
                read_again_at = time.monotonic() + took_s / _MOST_SHARE_OF_A_CORE
    _print(state, as_json)
    return state


def _goes_on(state: dict[str, Any]) -> bool:
    return bool(state["driver"] or state["run"])


def _concluded(state: dict[str, Any]) -> int:
    return int(state["run"]["concluded"]) if state["run"] else 0


def _what_happened(state: dict[str, Any]) -> object:
    blocks = state["run"]["blocks"] if state["run"] else []
    return [(each["job"], each["state"], each["detail"], each["concluded"]) for each in blocks]


def _print(state: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(state) if as_json else "\n".join([*status_lines(state), ""]), flush=True)
