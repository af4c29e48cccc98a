"""What every runtime promises, tried on the host, in real containers and in real Slurm steps."""

import fcntl
import os
import pickle
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from infersweep.errors import MeasurementError
from infersweep.launch.process import Process, Slot
from infersweep.launch.process_table import own_pids
from infersweep.runtimes.devices import kernel_cpu_list

DOCKER = pytest.mark.docker
CALLER = """
import fcntl, pickle, sys, time
from infersweep.runtimes import open_session
runtime, allocation, process, folder = pickle.load(sys.stdin.buffer)
lock = open(folder / "lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
with open_session(runtime, allocation, visible=[folder], keep_open=[lock.fileno()]) as session:
    session.start(process, folder / "p.log")
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture(
    params=[
        "host",
        pytest.param("docker", marks=DOCKER),
        pytest.param("busybox", marks=DOCKER),
        pytest.param("real_apptainer", marks=pytest.mark.real("apptainer")),
        pytest.param("step", marks=pytest.mark.slurm),
    ]
)
def place(request):
    return request.getfixturevalue(request.param)


def unruly(sleepers, then="wait"):
    """Four sleepers: an ordinary one, a deaf one, one in its own session, and a deaf daemon."""
    sleep = sleepers.sleep
    deaf = f"trap '' TERM INT; exec {sleep}"
    return ("sh", "-c", f'{sleep} & ({deaf}) & setsid {sleep} & (setsid sh -c "{deaf}" &); {then}')


def start_caller(place, process):
    caller = subprocess.Popen(
        [sys.executable, "-c", CALLER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    with caller.stdin:
        pickle.dump((place.runtime, place.allocation, process, place.folder), caller.stdin)
    with caller.stdout:
        assert caller.stdout.read(1) == b"\n"
    return caller


def test_the_exit_status_and_both_streams_are_kept(place):
    status, printed = place.run("sh", "-c", "echo out; echo err >&2; exit 3")
    assert status == 3
    assert {"out", "err"} <= set(printed.splitlines())


def test_arguments_and_values_stay_text(place):
    text = "a 'b' \"c\" $(touch x) `d` \\n *\n\nü"
    script = 'printf "%s|%s|%s" "$1" "$GIVEN" "${HOME-removed}"'
    env = {"GIVEN": text, "HOME": None}
    assert place.run("sh", "-c", script, "sh", text, env=env) == (0, f"{text}|{text}|removed")


def test_closing_ends_every_descendant_and_nothing_else(place, sleepers):
    with subprocess.Popen(["sleep", sleepers.duration]) as bystander:
        try:
            with place.open() as session:
                process = Process("p", unruly(sleepers), stop_grace_s=0.3)
                handle = session.start(process, place.folder / "p.log")
                sleepers.wait_for(5)
                assert len({p.pid for p in sleepers.alive()} & set(handle.pids())) == 4
                assert bystander.pid not in handle.pids()
            assert [p.pid for p in sleepers.alive()] == [bystander.pid]
        finally:
            bystander.kill()
    assert handle.poll() is not None
    assert handle.pids() == []
    handle.stop()


def test_stopping_one_process_leaves_the_others(place, sleepers):
    with place.open() as session:
        first, second = (
            session.start(Process(name, unruly(sleepers), stop_grace_s=0), place.folder / name)
            for name in "ab"
        )
        sleepers.wait_for(8)
        first.stop()
        assert len(sleepers.alive()) == 4
        assert second.poll() is None


def test_workers_do_not_outlive_a_leader_that_exits(place, sleepers, until):
    go = place.folder / "go"
    argv = unruly(sleepers, f"until [ -e {go} ]; do sleep 0.05; done; exit 7")
    with place.open() as session:
        handle = session.start(Process("p", argv, stop_grace_s=500), place.folder / "p.log")
        sleepers.wait_for(4)
        go.touch()
        until(lambda: handle.poll() is not None)
        assert handle.poll() == 7
        assert sleepers.alive() == []


def test_a_detached_server_runs_and_logs_until_it_dies(place, sleepers, until):
    server = f"sleep 1.5; echo later; exec {sleepers.sleep}"
    process = Process("p", ("sh", "-c", f"setsid sh -c '{server}' &"), detaches=True)
    with place.open() as session:
        handle = session.start(process, place.folder / "p.log")
        sleepers.wait_for(1)
        until(lambda: "later" in handle.log.read_text())
        assert handle.poll() is None
        sleepers.alive()[0].kill()
        until(lambda: handle.poll() is not None)


def test_a_detached_server_gets_the_stop_signal(place, sleepers):
    server = f'trap "echo told; exit" TERM; {sleepers.sleep} & wait'
    argv = ("sh", "-c", f"setsid sh -c '{server}' &")
    with place.open() as session:
        process = Process("p", argv, detaches=True, stop_grace_s=100)
        handle = session.start(process, place.folder / "p.log")
        sleepers.wait_for(1)
    assert "told" in handle.log.read_text()
    assert sleepers.alive() == []


def test_a_start_script_that_fails_is_not_taken_as_detached(place, sleepers):
    status, _ = place.run("sh", "-c", f"{sleepers.sleep} & exit 2", detaches=True)
    assert status == 2
    assert sleepers.alive() == []


def test_the_stop_signal_comes_first_and_the_grace_is_given(place, until):
    script = "trap 'sleep 1.5; echo saved; exit 0' INT; echo up; while :; do sleep 0.1; done"
    process = Process("p", ("sh", "-c", script), stop_signal=signal.SIGINT, stop_grace_s=100)
    with place.open() as session:
        handle = session.start(process, place.folder / "p.log")
        until(lambda: "up" in handle.log.read_text())
        handle.stop()
    assert handle.poll() == 0
    assert "saved" in handle.log.read_text()


def test_a_stop_straight_after_the_start_does_not_wait_out_the_grace(place, sleepers):
    began = time.monotonic()
    with place.open() as session:
        process = Process("p", ("sleep", sleepers.duration), stop_grace_s=300)
        session.start(process, place.folder / "p.log")
    assert time.monotonic() - began < 200
    assert sleepers.alive() == []


def test_a_killed_caller_leaves_nothing_once_its_lock_is_free(place, sleepers, until):
    caller = start_caller(place, Process("p", unruly(sleepers), stop_grace_s=500))
    try:
        sleepers.wait_for(4)
        held = [file.path for p in sleepers.alive() for file in p.open_files()]
        assert str(place.folder / "lock") not in held
    finally:
        os.killpg(caller.pid, signal.SIGKILL)
        caller.wait()
    with (place.folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert sleepers.alive() == []


def test_secrets_reach_the_process_but_no_log_and_no_argument_list(place, sleepers, until):
    secret = "hf_" + sleepers.duration[::-1]
    in_pieces = 'printf "key %s" "${KEY%????}"; sleep 0.3; echo "${KEY#????????} end"'
    process = Process("p", ("sh", "-c", f"{in_pieces}; {sleepers.sleep}"), {"KEY": secret})
    log = place.folder / "p.log"
    log.write_text("earlier\n")
    with place.open(secrets=frozenset([secret])) as session:
        handle = session.start(process, log)
        until(lambda: "end" in log.read_text())
        assert log.read_text() == "earlier\nkey [redacted] end\n"
        everyone = psutil.process_iter(["cmdline"])
        assert not [p for p in everyone if secret in " ".join(p.info["cmdline"] or ())]
    assert handle.env["KEY"] == secret
    assert secret not in " ".join(handle.argv)


def test_output_is_none_unless_the_command_succeeds(place, sleepers):
    with place.open() as session:
        assert session.output(("echo", "1.2")) == "1.2\n"
        assert session.output(("false",)) is None
        assert session.output(("no-such-program",)) is None
        assert session.output(("sleep", sleepers.duration), timeout_s=0.2) is None
        assert sleepers.alive() == []


def test_what_any_session_started_is_known_as_ours(place, sleepers):
    with place.open() as session:
        session.start(Process("client", ("sh", "-c", sleepers.sleep)), place.folder / "log")
        sleepers.wait_for(1)
        assert sleepers.alive()[0].pid in own_pids()
        assert os.getppid() not in own_pids()


@pytest.mark.parametrize(
    ("written", "spelt"), [("1,0", "0-1"), ("8,2-4,3,5", "2-5,8"), ("3-1", "3-1")]
)
def test_a_keeper_is_given_cpus_as_the_kernel_spells_them(written, spelt):
    assert kernel_cpu_list(Process("p", (), cpus=written)) == spelt


def test_cpus_are_pinned(place):
    cpu = str(max(os.sched_getaffinity(0)))
    _, printed = place.run("grep", "Cpus_allowed_list", "/proc/self/status", cpus=cpu)
    assert printed.split() == ["Cpus_allowed_list:", cpu]


@pytest.mark.parametrize("which", ["outer", "inner"])
def test_a_killed_guardian_takes_everything_with_it(host, sleepers, until, which):
    with host.open() as session:
        handle = session.start(Process("p", unruly(sleepers)), host.folder / "p.log")
        sleepers.wait_for(4)
        inner, outer = guardians_of(sleepers)
        {"outer": outer, "inner": inner}[which].kill()
        until(lambda: handle.poll() is not None)
        assert sleepers.alive() == []


def test_the_process_group_ends_even_if_the_caller_and_both_guardians_are_killed(host, sleepers):
    argv = ("sh", "-c", f"trap '' TERM; {sleepers.sleep} & {sleepers.sleep}")
    caller = start_caller(host, Process("p", argv))
    try:
        sleepers.wait_for(2)
        guardians = guardians_of(sleepers)
        for guardian in guardians:
            guardian.suspend()
        for guardian in guardians:
            guardian.kill()
    finally:
        caller.kill()
        caller.wait()
    sleepers.wait_for(0)
    assert sleepers.alive() == []


def guardians_of(sleepers):
    parents = sleepers.alive()[0].parents()
    return [p for p in parents if p.cmdline()[-1:] and p.cmdline()[-1].endswith("guardian.py")][:2]


def test_a_flood_of_output_is_kept_whole(host):
    status, printed = host.run("seq", "400000")
    assert status == 0
    assert printed.split() == [str(number) for number in range(1, 400001)]


@pytest.mark.parametrize(
    ("inherited", "expected"),
    [
        ({}, "1,2|"),
        ({"CUDA_VISIBLE_DEVICES": "4,GPU-ab,7"}, "GPU-ab,7|"),
        ({"HIP_VISIBLE_DEVICES": "3,5,6"}, "5,6|5,6"),
        ({"ROCR_VISIBLE_DEVICES": "3,5,6"}, "1,2|"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "|"),
    ],
)
def test_gpus_count_within_those_that_were_given(host, monkeypatch, inherited, expected):
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    script = 'printf "%s|%s" "$CUDA_VISIBLE_DEVICES" "$HIP_VISIBLE_DEVICES"'
    assert host.run("sh", "-c", script, slots=(Slot(gpus=(1, 2)),)) == (0, expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"slots": (Slot(gpus=(0, 1)),), "env": {"CUDA_VISIBLE_DEVICES": "3"}}, "needs 2 GPUs"),
        ({"cpus": "0,9000"}, "CPUs 0,9000"),
        ({"slots": (Slot(node=1),)}, "another node"),
        ({"task_per_gpu": True}, "slurm profile"),
    ],
)
def test_a_share_that_this_machine_lacks_is_refused(host, fields, message):
    with pytest.raises(MeasurementError, match=message):
        host.run("true", **fields)


def test_every_process_may_open_as_many_files_as_the_hard_limit_allows(place):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        soft, hard = place.run("sh", "-c", "ulimit -Sn; ulimit -Hn")[1].split()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert soft == hard != "1024"
