import pytest

from infersweep.measure.timeline import Timeline
from infersweep.pipeline.ledger import RunEntry
from infersweep.pipeline.pace import seconds_left, time_spent, time_spent_line


def timeline(*events, gpus=8):
    made = Timeline()
    for at, kind, *name in events:
        made.add({"kind": kind, "at": at, "gpus": gpus, "name": "".join(name), "text": ""})
    return made


def run_of(launches, least_s=None):
    return RunEntry("r", "slurm", 0, [], {}, launches, least_s or {})


def test_gpu_hours_leave_out_the_queue_and_count_each_job_of_a_block():
    block = timeline(
        (0, "queued"),
        (5000, "began"),
        (5100, "launching"),
        (5900, "measuring", "a"),
        (7700, "measured", "a"),
        (8150, "stopped"),
        (8200, "queued"),
        (20000, "began"),
        (20900, "measuring", "b"),
        (22700, "failed", "b"),
        (23150, "ended"),
    )
    assert time_spent_line(time_spent([block], 99999)) == (
        "GPU-hours: 14.0 in all; 4.0 starting (29%), 8.0 measuring (57%), 2.0 waiting (14%)"
    )


def test_without_gpus_the_time_itself_is_given():
    block = timeline((0, "began"), (2, "measuring", "a"), gpus=0)
    assert time_spent_line(time_spent([block], 65)) == (
        "GPU-hours: none, since its jobs held no GPU. "
        "Time: 0:00:02 starting, 0:01:03 measuring, 0:00:00 waiting"
    )


FIRST_POINT = [(0, "began"), (0, "launching"), (100, "measuring", "a"), (120, "measured", "a")]


def test_the_time_left_counts_starts_and_the_planned_lengths_of_points():
    run = run_of({"r-1": [["a", "b"], ["c"]]}, {"a": 15, "b": 600, "c": 60})
    block = timeline(*FIRST_POINT, (120, "measuring", "b"))
    assert seconds_left(run, {"r-1": block}, 130) == pytest.approx(595 + 100 + 65)


def test_blocks_that_run_side_by_side_share_the_time_left():
    run = run_of({f"r-{n}": [["a", f"b{n}"]] for n in range(4)})
    going = {f"r-{n}": timeline(*FIRST_POINT[:2]) for n in range(2)}
    assert seconds_left(run, going, 50) is None
    going["r-0"] = timeline(*FIRST_POINT)
    # 20 s and 40 s are left of the two that run, and each of the other two takes 140 s.
    assert seconds_left(run, going, 120) == pytest.approx((20 + 40 + 2 * 140) / 2)
