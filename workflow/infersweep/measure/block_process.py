"""The process of one block: its signals, its locks, and its end with the run."""

import fcntl
import os
import signal
import sys
import threading
import time
from pathlib import Path

from infersweep.engines import ENGINES
from infersweep.errors import ExitCode, MeasurementError
from infersweep.launch.causes import log_tail
from infersweep.launch.process_table import still_running
from infersweep.measure.block_run import run_block
from infersweep.measure.events import EventLog
from infersweep.measure.outcomes import Outcomes
from infersweep.measure.spec import SECRET_PREFIX, BlockSpec, thaw
from infersweep.schedulers.sbatch import BEGAN_AT
from infersweep.store.locks import blocks_lock, lock, lock_machine

_CLEAN_UP_LIMIT_S = 5


def _driver_lives(spec: BlockSpec) -> bool:
    return bool(still_running(*spec.driver)) and not (spec.run_folder / "stop").exists()


def _end_with_driver(spec: BlockSpec) -> None:
    while _driver_lives(spec):
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def _stop(number: int, _: object) -> None:
    """Unwinds once. What is left after the limit, the runtimes' guardians end."""
    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    signal.alarm(_CLEAN_UP_LIMIT_S)
    raise SystemExit(128 + number)


def _wait_for_machine(events: EventLog) -> int | None:
    if (held := lock_machine(wait=False)) is None:
        events.tell("note", "waiting until this machine is free of other launches and reports")
        held = lock_machine(wait=True)
    return held


def _gpus_held(spec: BlockSpec) -> int:
    servers = [launch[0].settings.server for launch in spec.block.launches]
    if spec.scheduler.is_local and all(ENGINES[s.engine].is_simulated(s) for s in servers):
        return 0
    return spec.scheduler.gpus_held(spec.block)


def _set_up_error(status: str, log: str) -> MeasurementError:
    tail = log_tail(Path(log)) if Path(log).exists() else ""
    said = tail.strip().rpartition("\n")[2].rstrip(".") or "it printed nothing"
    problem = f"slurm.setup exited with {status}: {said}. Correct its lines. The log is {log}"
    return MeasurementError("setup", problem, tail)


def main(path: Path, *failed_set_up: str) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, _stop)
    spec = thaw(path)
    for name in [name for name in os.environ if name.startswith(SECRET_PREFIX)]:
        del os.environ[name]
    events = EventLog(spec.run_folder, spec.id)
    if spec.scheduler.is_local:
        lock(blocks_lock(spec.results), fcntl.LOCK_SH)
        if not _driver_lives(spec):
            sys.exit(ExitCode.POINT_FAILED)
        threading.Thread(target=_end_with_driver, args=(spec,), daemon=True).start()
    held = None if spec.scheduler.keeps_apart(spec.block.needs) else _wait_for_machine(events)
    began_at = float(os.environ.pop(BEGAN_AT, "") or time.time())
    events.tell("began", at=began_at, gpus=_gpus_held(spec))
    try:
        if failed_set_up:
            Outcomes(spec, events).fail_unstored(spec.block.targets, _set_up_error(*failed_set_up))
        elif not run_block(spec, events, keep_open=[] if held is None else [held]):
            return events.tell("stopped", wants_more_time=True)
    except BaseException:
        events.tell("stopped")
        raise
    return events.tell("ended")
