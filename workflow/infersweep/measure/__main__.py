"""`python -m infersweep.measure ORDER`: the command of one block."""

import fcntl
import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil

from infersweep.errors import ExitCode, UsageError
from infersweep.measure.block_run import BlockRun
from infersweep.measure.events import EventLog
from infersweep.measure.locks import blocks_lock, lock, lock_machine
from infersweep.measure.order import SECRET_PREFIX, Order, thaw

_CLEAN_UP_LIMIT_S = 5


def _driver_lives(order: Order) -> bool:
    pid, started = order.driver
    try:
        driver = psutil.Process(pid)
        alive = abs(driver.create_time() - started) < 2 and driver.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
    return alive and not (order.run_folder / "stop").exists()


def _end_with_driver(order: Order) -> None:
    while _driver_lives(order):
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


def main(path: Path) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, _stop)
    order = thaw(path)
    for name in [name for name in os.environ if name.startswith(SECRET_PREFIX)]:
        del os.environ[name]
    events = EventLog(order.run_folder, order.id)
    held = None
    if order.scheduler == "local":
        lock(blocks_lock(order.results), fcntl.LOCK_SH)
        if not _driver_lives(order):
            sys.exit(ExitCode.POINT_FAILED)
        threading.Thread(target=_end_with_driver, args=(order,), daemon=True).start()
    # Ray keeps jobs apart only by their GPUs.
    holds_gpus = order.block.needs.gpus_per_node
    if order.scheduler == "local" or (order.scheduler == "ray" and not holds_gpus):
        held = _wait_for_machine(events)
    BlockRun(order, events, keep_open=[] if held is None else [held]).run()
    events.tell("ended")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except (UsageError, OSError) as error:
        sys.exit(f"error: {error}")
