"""The load that reaches the server is the one that was asked for."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.endpoint import Dialect
from infersweep.load.builtin import feed
from infersweep.load.builtin.client import BuiltinClient
from support.loads import jsonl, load_of, measure, new_client
from support.mock_server import DONE, mock_server, token, well

RUN_CLIENT = """
import sys
from pathlib import Path
from support.loads import load_of, measure, new_client
with new_client() as client:
    load = load_of(concurrency=256, rounds=1)
    print(measure(client, sys.argv[1], Path(sys.argv[2]), load).requests.succeeded)
"""


def after(seconds):
    return lambda call: call.stream(seconds, token(), call.usage(), DONE)


def once_all_have_come(count):
    barrier = threading.Barrier(count)

    def answer(call):
        barrier.wait(120)
        well(call)

    return answer


def client_process(server, folder, before="", **env):
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), **env}
    argv = [sys.executable, "-c", before + RUN_CLIENT, server.url, str(folder)]
    return subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers_of(pid):
    return [child for child in psutil.Process(pid).children() if "worker" in child.cmdline()[-1]]


def test_all_streams_are_open_at_once_past_a_low_soft_limit_and_no_proxy_is_used(tmp_path):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    lower = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (128, {hard}))"
    with mock_server(once_all_have_come(256)) as server, mock_server() as proxy:
        proxies = dict.fromkeys(["HTTP_PROXY", "http_proxy", "ALL_PROXY"], proxy.url)
        with client_process(server, tmp_path, lower, **proxies, NO_PROXY="", no_proxy="") as run:
            assert run.communicate()[0].strip() == "256"
    assert proxy.connections == 0


def test_a_hard_open_file_limit_that_is_too_low_is_refused_before_any_load(send, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (128, 128))
    with pytest.raises(SettingError, match="open-file limit is 128"):
        BuiltinClient().prepare(load_of(concurrency=256), "words")
    with mock_server() as server, pytest.raises(MeasurementError, match="open-file limit is 128"):
        send(server, concurrency=256)
    assert server.connections == 0


def test_workers_end_when_their_client_is_killed(tmp_path):
    arrived, release = threading.Event(), threading.Event()
    with (
        mock_server(lambda _: (arrived.set(), release.wait(120))) as server,
        client_process(server, tmp_path) as run,
    ):
        assert arrived.wait(120)
        (worker,) = workers_of(run.pid)
        run.kill()
        deadline = time.monotonic() + 60
        while is_alive(worker):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        release.set()


@pytest.fixture
def lone_worker(tmp_path):
    """A client, and the process of its one worker."""
    before = set(psutil.Process().children())
    with new_client() as client, mock_server() as server:
        measure(client, server.url, tmp_path, load_of(requests=1))
        (worker,) = set(psutil.Process().children()) - before
        yield client, worker


def test_a_worker_that_dies_fails_the_point_and_the_next_point_gets_another(lone_worker, tmp_path):
    client, worker = lone_worker
    with mock_server(lambda call: well(call) if call.number else worker.kill()) as server:
        with pytest.raises(MeasurementError, match="worker ended with status -9"):
            measure(client, server.url, tmp_path, load_of(requests=2))
        assert measure(client, server.url, tmp_path, load_of(requests=3)).requests.succeeded == 3


def test_a_stopped_client_is_noticed_and_its_delay_stays_out_of_the_latency(lone_worker, tmp_path):
    client, worker = lone_worker
    stopped_s = []

    def starving(call):
        began = time.monotonic()
        worker.send_signal(signal.SIGSTOP)
        while worker.status() != psutil.STATUS_STOPPED:
            time.sleep(0.001)
        call.stream(token(), call.usage(), DONE)
        time.sleep(0.4 + 2 * (time.monotonic() - began))
        stopped_s.append(time.monotonic() - began)
        worker.send_signal(signal.SIGCONT)

    with mock_server(starving) as server:
        got = measure(client, server.url, tmp_path, load_of(requests=3))
    assert "suspended" in got.found["interrupted"]
    assert got.metrics.client_lag_ms.p50 >= 300
    if got.workload["clock"] == "kernel":
        assert got.metrics.ttft_ms.p50 < 1e3 * max(stopped_s)


def test_workers_run_on_the_cpus_given(lone_worker, tmp_path):
    client, worker = lone_worker
    cpu = max(os.sched_getaffinity(0))
    with mock_server() as server:
        measure(client, server.url, tmp_path, load_of(requests=1, cpus=str(cpu)))
        assert worker.cpu_affinity() == [cpu]
        with pytest.raises(MeasurementError, match=r"can't be used here: \[4000\]"):
            measure(client, server.url, tmp_path, load_of(requests=1, cpus=f"{cpu},4000"))


def test_a_cap_under_a_rate_shows_as_lag_and_is_flagged(send):
    with mock_server(after(0.2)) as server:
        got = send(server, rate=20, arrival="constant", concurrency=1, requests=6)
    assert [row["scheduled_s"] for row in got.rows] == pytest.approx(
        [0, 0.05, 0.1, 0.15, 0.2, 0.25]
    )
    assert got.metrics.send_lag_ms.max >= 750
    assert got.metrics.achieved_rate <= 5
    assert "cap" in got.found["load_not_reached"]


def test_a_rate_does_not_wait_for_replies_and_never_sends_early(send):
    with mock_server(once_all_have_come(30)) as server:
        got = send(server, rate=100, duration_s=0.3)
    assert got.requests.succeeded == 30
    assert all(row["sent_s"] >= row["scheduled_s"] - 1e-9 for row in got.rows)


def test_requests_that_a_cap_holds_past_the_duration_are_counted_as_unsent(send):
    with mock_server(after(2.0)) as server:
        got = send(server, rate=20, duration_s=0.5, concurrency=1)
    assert (got.requests.attempted, got.workload["unsent"]) == (1, 9)
    assert "9 requests" in got.found["load_not_reached"]


def test_connections_that_the_server_closes_as_idle_cause_no_failure_and_no_repeat(send):
    with mock_server(idle_close_s=0.1) as server:
        got = send(server, rate=9.9, arrival="constant", requests=15)
    assert (got.requests.succeeded, len(server.calls)) == (15, 15)


def test_a_server_that_closes_after_each_reply_unannounced_causes_no_failure(send):
    def closing(call):
        well(call)
        time.sleep(0.03)  # the next request is by now on its way, and is never read
        call.connection.shutdown(socket.SHUT_WR)
        call.connection.close()
        raise ConnectionAbortedError

    with mock_server(closing) as server:
        got = send(server, requests=5)
    assert (got.requests.succeeded, len(server.calls)) == (5, 5)
    assert server.connections == 5


def test_a_duration_is_fed_with_new_prompts_until_it_is_up(send, monkeypatch):
    monkeypatch.setattr(feed, "_BATCH_BYTES", 1)
    monkeypatch.setattr(feed, "_ENDLESS_STOCK_BYTES", 1)
    with mock_server(after(0.01)) as server:
        got = send(server, duration_s=3)
    assert len(set(server.prompts)) == got.requests.succeeded > 3  # the stock held three
    assert got.rows[-1]["sent_s"] < 3.5


@pytest.mark.parametrize("pacing", [{"concurrency": 5}, {"rate": 200}])
def test_several_workers_send_and_record_what_one_does(send, pacing):
    def run(workers):
        with mock_server() as server:
            lengths = {"min": 5, "max": 30}
            got = send(
                server, **pacing, requests=23, workers=workers, seed=1,
                input_tokens=lengths, output_tokens=lengths,
            )  # fmt: skip
        assert got.workload["workers"] == workers
        columns = ("scheduled_s", "input_tokens", "output_tokens")
        return sorted(server.prompts), [[row[name] for name in columns] for row in got.rows]

    assert run(1) == run(2)


@pytest.mark.parametrize("endpoint", ["chat", "completions"])
def test_later_turns_carry_the_real_replies(send, endpoint):
    with mock_server() as server:
        got = send(server, endpoint=endpoint, turns=3, requests=4, input_tokens=5, output_tokens=2)
    first, second, third, other = server.prompts
    assert second[:7] == (*first, "r0", "r0")
    assert third[:14] == (*second, "r1", "r1")
    assert [len(prompt) for prompt in (second, third, other)] == [12, 19, 5]
    assert [row["turn"] for row in got.rows] == [1, 2, 3, 1]


def test_the_window_holds_the_measured_requests_alone(send):
    counts = []

    @contextmanager
    def window():
        counts.append(len(server.calls))
        yield
        counts.append(len(server.calls))

    with mock_server() as server:
        got = send(server, {"window": window}, concurrency=2, requests=6, warmup={"rounds": 2})
    assert (counts, got.requests.attempted) == ([4, 10], 6)


def test_the_checkpoint_ends_a_point_that_hangs(send):
    arrived, release = threading.Event(), threading.Event()

    def checkpoint():
        if arrived.is_set():
            raise MeasurementError("timeout", "time is up")

    with mock_server(lambda _: (arrived.set(), release.wait(120))) as server:
        with pytest.raises(MeasurementError, match="time is up"):
            send(server, {"checkpoint": checkpoint}, requests=1)
        release.set()


def test_a_warm_up_per_launch_is_sent_once_at_its_own_lengths(tmp_path):
    warmup = {"requests": 2, "input_tokens": 20, "output_tokens": 1, "per": "launch"}
    with new_client() as client, mock_server() as server:
        for requests in (1, 2):
            measure(client, server.url, tmp_path, load_of(requests=requests, warmup=warmup))
    assert [len(prompt) for prompt in server.prompts] == [20, 20, 8, 8, 8]


def test_a_warm_cache_gets_each_prompt_beforehand(send):
    with mock_server() as server:
        got = send(server, requests=3, prefix_cache="warm")
    assert server.prompts[:3] == server.prompts[3:]
    assert [body["max_tokens"] for body in server.bodies] == [1, 1, 1, 4, 4, 4]
    assert "warm_cache" not in got.found


@pytest.mark.parametrize(("path", "status"), [("/reset", 200), ("/reset", 404), (None, 200)])
def test_a_workload_that_comes_again_resets_the_cache_or_is_flagged(send, path, status):
    job, seed = {"dialect": Dialect(reset_cache_path=path)}, status + bool(path)
    with mock_server(lambda c: c.whole({}, status) if c.path == path else well(c)) as server:
        first, again = (send(server, job, requests=2, seed=seed) for _ in range(2))
    was_reset = bool(path) and status == 200
    assert "warm_cache" not in first.found
    assert again.workload["cache_reset"] == was_reset
    assert again.workload["prompts_reused"] == (0 if was_reset else 2)
    assert ("warm_cache" in again.found) != was_reset


@pytest.mark.parametrize("verbatim", [False, True])
def test_a_small_dataset_is_reused_and_the_point_says_so(send, tmp_path, verbatim):
    rows = [{"prompt": f"what is {number} times {verbatim}"} for number in range(3)]
    file = jsonl(tmp_path / "few.jsonl", rows)
    with mock_server() as server:
        got = send(server, dataset=file, output_tokens=2, requests=10, verbatim=verbatim)
    assert got.workload["rows_reused"] == 7
    assert "only 3 usable rows" in got.found["few_samples"]
    assert len(set(server.prompts)) == (3 if verbatim else 10)
    assert ("warm_cache" in got.found) == verbatim


def test_a_trace_is_replayed_at_its_own_times(send, tmp_path):
    rows = [{"timestamp": ms, "input_length": 9, "output_length": 2} for ms in (5400, 5000, 5200)]
    with mock_server() as server:
        got = send(server, dataset=jsonl(tmp_path / "t.jsonl", rows), replay=True, replay_speed=2)
    assert [row["scheduled_s"] for row in got.rows] == [0, 0.1, 0.2]
    assert got.rows[-1]["sent_s"] >= 0.2
    assert (got.metrics.input_tokens, got.metrics.output_tokens) == (27, 6)


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"args": {"seed": 1}}, "load.args"),
        ({"env": {"A": "b"}}, "load.env"),
        ({"script": "x.py"}, "load.script"),
        ({"extra_body": {"max_tokens": 3}}, "load.extra_body.max_tokens"),
        ({"extra_body": {"n": 2}}, "load.extra_body"),
        ({"cpus": "3-1"}, "load.cpus"),
        ({"replay": True}, "load.replay"),
        ({"replay_speed": 2}, "load.replay_speed"),
        ({"burstiness": 2}, "load.burstiness"),
        ({"arrival": "constant"}, "load.arrival"),
        ({"prefix_tokens": 8}, "load.prefix_tokens"),
        ({"verbatim": True}, "load.verbatim"),
        ({"prefix_cache": "warm", "duration_s": 1}, "load.prefix_cache"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(keys, key):
    with pytest.raises(SettingError) as refusal:
        BuiltinClient().check(load_of(**keys))
    assert refusal.value.key == key
