import json

import pytest

from infersweep.cli.live import live_lines, live_run
from infersweep.measure.events import EventLog
from infersweep.pipeline.ledger import Ledger, RunEntry
from infersweep.schedulers.scheduler import ClusterJob
from support.project import UNHURRIED


def test_each_block_is_shown_with_what_it_does(tmp_path):
    ledger, names = Ledger(tmp_path), [f"r-{number}" for number in range(1, 6)]
    launches = {name: [["a", "b"]] for name in names}
    ledger.enter(RunEntry("r", "slurm", 0, [], dict.fromkeys(names, ("a", "b")), launches))
    logs = [EventLog(ledger.run_folder("r"), name) for name in names]
    for log in logs[:4]:
        log.tell("began", gpus=8)
        log.tell("launching", "c=1", engine="vllm")
    logs[0].tell("measuring", "c=1", name="a")
    logs[0].tell("measured", "c=1", name="a", output_tokens_per_s=1234.5, ttft_ms=20)
    logs[0].tell("measuring", "c=2", name="b")
    jobs = [
        ClusterJob("slurm", "71", "r-1", queued=False, limit_left="59:00"),
        ClusterJob("slurm", "72", "r-2", queued=False),
        ClusterJob("slurm", "73", "r-3", queued=False, reason="suspended"),
        ClusterJob("slurm", "75", "r-5", queued=True, reason="QOSGrpGRES"),
    ]
    lines = list(live_lines(live_run(ledger, jobs, has_driver=True)))
    assert lines[0].startswith("This run: 1 of 10 points; about ")
    assert [line.partition(";")[0] for line in lines[1:8]] == [
        "  job 71: measuring c=2",
        "  job 72: loading vllm for c=1",
        "  job 73: suspended",
        "  block 4: stopped",
        "  job 75: queued (QOSGrpGRES)",
        "So far:",
        "  c=1: 1,234.5 tokens/s, TTFT 20.0 ms",
    ]
    assert lines[1].endswith("1 of 2 done; 59:00 to its time limit")
    assert live_run(ledger, [], has_driver=False) is None


@pytest.mark.slow
def test_watch_follows_a_detached_run_to_its_end(project):
    project.write(UNHURRIED, sweep={"load.seed": [1, 2]}, control={"cooldown_s": 1})
    project.run("infersweep", "run", "--detach")
    printed = project.run("infersweep", "status", "--watch", "--json")
    *_, last = map(json.loads, printed.splitlines())
    assert (last["done"], last["driver"], last["run"]) == (2, None, None)
