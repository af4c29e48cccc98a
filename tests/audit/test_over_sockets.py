"""The real client, against a server that knows when it made each token."""

import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

from oracle.deliveries import HEALTHY
from oracle.sockets import TEXTS, TOKENS, WAYS, Player, imagine, play
from support.loads import load_of, measure, new_client
from support.mock_server import mock_server, well

TIMES = {"ttft_ms.p50", "tpot_ms.p50", "itl_ms.p50"}


@pytest.fixture(scope="module")
def client():
    with new_client() as made:
        yield made


def undisturbed(client, folder, way, *more, **keys):
    """A busy machine holds the server up, which is a fault of its own. So it gets three tries."""
    for _ in range(3):
        played = play(client, folder, way, *more, **keys)
        if played.player.kept_time:
            break
    return played


@pytest.mark.parametrize(
    ("way", "text", "endpoint", "code", "gone"),
    [
        ("held whole", "words", "completions", "buffered", TIMES),
        ("reasoning hidden", "words", "chat", "hidden_tokens", {"ttft_ms.p50", "tpot_ms.p50"}),
        ("bundled by 10", "no spaces", "chat", "buffered", TIMES),
        ("filler, then hidden", "words", "chat", "extra_chunks", TIMES),
        ("counted twice", "words", "completions", "miscounted", {"output_tokens_per_s"}),
        ("counted absurdly", "words", "completions", "miscounted", {"output_tokens_per_s"}),
    ],
)
def test_a_fault_is_named_and_what_it_spoils_is_withheld(
    client, tmp_path, way, text, endpoint, code, gone
):
    played = undisturbed(client, tmp_path, way, text, endpoint=endpoint)
    assert code in played.codes
    assert gone <= played.gone
    assert played.wrong == {} or not played.player.kept_time


def test_speculation_keeps_its_tpot(client, tmp_path):
    played = undisturbed(client, tmp_path, "plain", drafted=3)
    assert played.wrong == {}
    assert played.gone == set() or not played.player.kept_time


def test_a_warm_up_that_fails_is_a_finding(client, tmp_path):
    with mock_server(lambda call: well(call) if call.number > 1 else call.whole({}, 500)) as server:
        got = measure(client, server.url, tmp_path, load_of(requests=3, warmup=2))
    assert "2 " in got.found["warmup_failed"]
    assert got.requests.failed == 0


def can_be_seen(way, text, ends_by_itself):
    """The others are in docs/trust.md, under what no client can see."""
    if way == "behind by five, joined" and text == "words":  # it looks like speculation
        return False
    if ends_by_itself and way in ("hidden, without usage", "cut short"):
        return False
    rests_on_the_count = ("counted", "cut short", "sentences, without", "after the first")
    return text == "words" or not any(part in way for part in rests_on_the_count)


def is_faulty(way, played):
    return bool(played.wrong or (way in HEALTHY and played.gone))


@pytest.mark.parametrize("ends_by_itself", [False, True])
@pytest.mark.parametrize(
    "text", ["words", *(pytest.param(text, marks=pytest.mark.slow) for text in [*TEXTS][1:])]
)
def test_every_deliverys_bytes_are_right_or_withheld(tmp_path, text, ends_by_itself):
    endpoint = "chat" if ends_by_itself else "completions"
    every = {
        way: imagine(tmp_path, way, text, ends_by_itself=ends_by_itself, endpoint=endpoint)
        for way in WAYS
        if can_be_seen(way, text, ends_by_itself)
    }
    assert {way: each.wrong for way, each in every.items() if is_faulty(way, each)} == {}


@pytest.mark.slow
def test_every_delivery_over_sockets_is_right_or_withheld(tmp_path):
    ways = [way for way in WAYS if can_be_seen(way, "words", False)]

    def played_by(place):
        (folder := tmp_path / str(place)).mkdir()
        with new_client() as client:
            endpoint = ["completions", "chat"][place % 2]
            return [(way, play(client, folder, way, endpoint=endpoint)) for way in ways[place::4]]

    with ThreadPoolExecutor(4) as threads:
        every = [pair for some in threads.map(played_by, range(4)) for pair in some]
    faulty = {way: each for way, each in every if is_faulty(way, each) and each.player.kept_time}
    assert faulty == {}


def results(project):
    with (project.root / "results/exp/results.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_run_leaves_withheld_figures_out_of_its_table(project):
    load = {"tokenizer": "words", "input_tokens": 8, "output_tokens": TOKENS, "warmup": 0}
    with (
        mock_server(Player("held whole")) as held,
        mock_server(Player("plain", hangs={14})) as stuck,
    ):
        project.write(
            {
                "server": {"engine": "external", "model": "mock", "url": held.url},
                "load": load | {"concurrency": 4, "requests": 16, "max_error_rate": 0.1},
                "slo": {"tpot_ms": {"p50": 5}},
                "variants": {
                    "held": {},
                    "stuck": {"server.url": stuck.url, "load.request_timeout_s": 4},
                },
            }
        )
        project.run("infersweep", "run")
    rows = {row["variant"]: row for row in results(project)}
    held, stuck, truth = rows["held"], rows["stuck"], 4 * TOKENS / 0.49
    assert (held["status"], stuck["status"]) == ("done", "done")
    assert "buffered" in held["findings"]
    assert [held[name] for name in (*TIMES, "meets_slo")] == [""] * 4
    assert float(held["output_tokens_per_s"]) == pytest.approx(truth, rel=0.2)
    assert "stuck_requests" in stuck["findings"]
    assert stuck["output_tokens_per_s"] == ""
    assert float(stuck["steady.output_tokens_per_s"]) == pytest.approx(truth, rel=0.2)


def sim(**args):
    still = {"prefill-ms-per-token": 0, "tpot-ms-per-seq": 0}
    return {"engine": "sim", "args": still | {k.replace("_", "-"): v for k, v in args.items()}}


@pytest.mark.slow
def test_short_probes_find_no_more_than_one_slot_serves(project):
    project.write(
        {
            "server": sim(max_num_seqs=1, ttft_ms=10, tpot_ms=10),  # 10 requests a second
            "load": {"input_tokens": 8, "output_tokens": 10, "requests": 30, "warmup": 0},
            "slo": {"ttft_ms": {"p99": 2000}},
            "search": {"over": "load.rate", "min": 7, "max": 64, "tolerance": 0.3},
        }
    )
    project.run("infersweep", "run")
    (search,) = project.records("searches")
    assert (search["best"] or 0) <= 10.5
    assert len(search["probes"]) > 1 or search["best"] is None


@pytest.mark.slow
@pytest.mark.overnight
def test_steady_figures_leave_out_the_drain_and_the_opening_wave(project):
    load = {"concurrency": 16, "input_tokens": 128, "warmup": 0}
    drain = {"load.output_tokens": {"min": 4, "max": 150}, "load.duration_s": 3}
    wave = {"load.output_tokens": {"min": 4, "max": 40}, "load.rounds": 8}
    wave["server.args.prefill-ms-per-token"] = 0.2
    variants = {"drain": drain, "wave": wave}
    project.write({"server": sim(ttft_ms=0, tpot_ms=20), "load": load, "variants": variants})
    project.run("infersweep", "run")
    rows = {row["variant"]: row for row in results(project)}
    steady = float(rows["drain"]["steady.output_tokens_per_s"])
    assert steady == pytest.approx(16 / 0.02, rel=0.1)
    assert float(rows["drain"]["output_tokens_per_s"]) < 0.85 * steady
    assert float(rows["wave"]["ttft_ms.p95"]) > 9 * 128 * 0.2  # the tenth of 16 prefills
    assert float(rows["wave"]["steady.ttft_ms.p95"]) < 6 * 128 * 0.2
