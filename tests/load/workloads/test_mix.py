from collections import Counter
from itertools import islice

import pytest

from infersweep.config.load import Load
from infersweep.errors import SettingError
from infersweep.load.builtin.client import BuiltinClient
from infersweep.load.workloads.workload import Workload
from support.loads import jsonl, load_of
from support.recording import limit_of, recording_server, words_of

MIX = {"chat": {"weight": 7}, "agent": {"weight": 2, "turns": 3}, "sql": {"weight": 1}}


def requests_of(conversations):
    return [each.class_name for each in conversations for _ in each.turns]


@pytest.mark.parametrize("pace", [{"concurrency": 4}, {"rate": 5}])
def test_weights_are_shares_of_the_requests_whatever_the_turns(pace):
    sent = requests_of(Workload(load_of(mix=MIX, requests=200, **pace), "words").measured())
    assert Counter(sent) == {"chat": 140, "agent": 40, "sql": 20}


def test_the_shares_hold_wherever_a_duration_ends_and_for_each_worker():
    sent = list(islice(Workload(load_of(mix=MIX, duration_s=1), "words").measured(), 3000))
    for end in range(10, 3000, 97):
        counts = Counter(requests_of(sent[:end]))
        assert all(
            abs(counts[name] - counts.total() * MIX[name]["weight"] / 10) < 4 for name in MIX
        )
    even = load_of(mix={"a": {}, "b": {}}, requests=2000)
    assert 450 < requests_of(Workload(even, "words").measured())[::2].count("a") < 550


def test_each_class_sends_its_own_workload_to_its_own_api_and_model(send, tmp_path):
    logged = {"messages": [{"role": "user", "content": "as logged"}], "max_tokens": 9}
    mix = {
        "plain": {"weight": 2},
        "twin": {"weight": 2},
        "sql": {"model": "lora", "endpoint": "chat", "input_tokens": 20, "stream": False},
        "log": {"dataset": str(jsonl(tmp_path / "log", [logged])), "whole_requests": True}
        | {"input_tokens": None, "output_tokens": None, "headers": {"X-Tenant": "t"}},
    }
    with recording_server() as server:
        got = send(server, mix=mix, requests=6)

    def shape(call):
        body = call.body
        fields = body["stream"], body.get("ignore_eos"), call.headers.get("x-tenant")
        return call.path[4:8], body["model"], len(words_of(body)), limit_of(body), *fields

    assert Counter(map(shape, server.calls)) == {
        ("comp", "mock", 8, 4, True, True, None): 4,
        ("chat", "lora", 20, 4, False, True, None): 1,
        ("chat", "mock", 2, 9, True, None, "t"): 1,
    }
    assert len({tuple(words_of(body)) for body in server.bodies}) == 6
    lengths = {(row["class"], row["input_tokens"]) for row in got.rows}
    assert lengths == {("plain", 8), ("twin", 8), ("sql", 20), ("log", 2)}


def test_every_class_is_warmed_up():
    warmup = Workload(load_of(mix=MIX, warmup=1), "words").warmup()
    assert sorted(requests_of(warmup)) == ["agent", "chat", "sql"]


def test_the_default_lengths_of_random_prompts_reach_no_dataset(tmp_path):
    file = str(jsonl(tmp_path / "rows", [{"prompt": "a", "output_tokens": 3}]))
    load = Load.model_validate({"mix": {"text": {"dataset": file}, "words": {}}})
    assert [str(part.input_tokens) for part in load.parts] == ["None", "128"]


def test_an_id_counts_what_is_sent_however_it_is_written():
    def identity(**keys):
        return load_of(**keys).identity()

    inherited = identity(endpoint="chat", mix={"a": {}, "b": {"endpoint": "completions"}})
    judged = {"b": {"slo": {"ttft_ms": {"p99": 5}}}, "a": {"weight": 1.0, "endpoint": "chat"}}
    assert inherited == identity(mix=judged)
    assert inherited != identity(mix={"a": {"weight": 2, "endpoint": "chat"}, "b": {}})


def test_variants_that_differ_in_a_classs_model_get_the_same_prompts():
    def prompts(model):
        sent = Workload(load_of(mix={"a": {"model": model}}), "words").measured()
        return [each.turns[0].prompt for each in sent]

    assert prompts("one") == prompts("other")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mix": {"a": {"prefix_tokens": 8}}}, "load.mix.a.prefix_tokens: is part of each prompt"),
        ({"mix": {"a": {"extra_body": {"model": "x"}}}}, "load.mix.a.extra_body.model"),
        ({"mix": {"a": {"weight": 99}, "b": {}}}, "load.mix.b.weight: its share of 10 requests"),
        ({"mix": {"a": {}}, "replay": True}, "load.replay: a mix"),
    ],
)
def test_a_mistake_in_a_class_names_it(keys, message):
    with pytest.raises(SettingError, match=message):
        BuiltinClient().check(load_of(**keys))
