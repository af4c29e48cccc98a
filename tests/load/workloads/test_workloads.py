import gzip
import json
import statistics
from itertools import islice, pairwise

import pytest

from infersweep.errors import SettingError
from infersweep.load.workloads import files, prepared, reader
from infersweep.load.workloads.workload import Workload
from support.loads import jsonl, load_of, sharegpt
from support.needs import outside_data


def drawn(repeat=1, **keys):
    return list(Workload(load_of(**keys), "words", repeat).measured())


def words(conversations):
    return [conversation.turns[0].prompt.split() for conversation in conversations]


def as_written(file, **keys):
    """Each row's first prompt and output length."""
    workload = Workload(load_of(dataset=file, verbatim=True, requests=50, **keys), "words")
    return {(each.turns[0].prompt, each.turns[0].output_tokens) for each in workload.measured()}


@pytest.fixture
def questions(tmp_path):
    rows = [sharegpt(f"human: what is q{n} about", "gpt: it is so") for n in range(5)]
    return jsonl(tmp_path / "questions.jsonl", rows)


def test_lengths_fill_their_bounds_and_stay_inside():
    got = drawn(requests=300, input_tokens={"min": 3, "max": 6}, output_tokens={"min": 1, "max": 2})
    assert {len(prompt) for prompt in words(got)} == {3, 4, 5, 6}
    assert {each.turns[0].output_tokens for each in got} == {1, 2}


def test_prompts_follow_the_seed_and_the_repeat_but_not_the_client():
    first = words(drawn())
    assert first == words(drawn(client="aiperf", workers=3, model="other", request_timeout_s=5))
    assert first[0] not in words(drawn(seed=1)) + words(drawn(repeat=2))


def test_prompts_stay_the_same_from_release_to_release():
    assert words(drawn(requests=1, input_tokens=3)) == [["zadus", "sinun", "tuzas"]]


@pytest.mark.parametrize("source", ["random", "dataset", "fitted"])
def test_points_and_warm_ups_share_no_opening(source, questions):
    keys = {"random": {}, "dataset": {"dataset": questions}}.get(source)
    keys = {"dataset": questions, "input_tokens": 20} if keys is None else keys
    openings = []
    for concurrency in (1, 2, 4):
        workload = Workload(
            load_of(**keys, concurrency=concurrency, requests=20, warmup=5), "words"
        )
        openings += [
            tuple(prompt[:4]) for prompt in words([*workload.warmup(), *workload.measured()])
        ]
    assert len(set(openings)) == len(openings) == 75


@pytest.mark.parametrize("from_dataset", [False, True])
def test_a_declared_prefix_is_all_that_warm_up_and_measurement_share(from_dataset, questions):
    keys = {"dataset": questions} if from_dataset else {}
    workload = Workload(load_of(**keys, input_tokens=30, prefix_tokens=10, warmup=2), "words")
    prompts = words([*workload.warmup(), *workload.measured()])
    assert {len(prompt) for prompt in prompts} == {30}
    assert len({tuple(prompt[:10]) for prompt in prompts}) == 1
    assert len({tuple(prompt[10:14]) for prompt in prompts}) == 12


@pytest.mark.parametrize(
    ("keys", "spread"),
    [({"arrival": "constant"}, 0), ({}, 1), ({"arrival": "gamma", "burstiness": 0.25}, 2)],
)
def test_arrivals_have_their_rate_and_their_spread(keys, spread):
    times = [each.at_s for each in drawn(rate=0.5, requests=4000, input_tokens=1, **keys)]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert statistics.mean(gaps) == pytest.approx(2, rel=0.01)
    assert statistics.stdev(gaps) / 2 == pytest.approx(spread, abs=0.15)


def test_a_turn_and_its_reply_are_chosen_by_role_and_the_rest_is_counted(tmp_path):
    rows = [
        sharegpt(),
        sharegpt("human: alone"),
        sharegpt("gpt: hello there", "human: one", "gpt: a"),
        sharegpt("system: be brief", " Human : two", "gpt: a b"),
        sharegpt("human: ignored", "gpt: ", "human: three", "gpt: a b c"),
        {"conversations": None},
        7,
    ]
    file = jsonl(tmp_path / "rows.jsonl", rows)
    assert as_written(file) == {("one", 1), ("be brief\n\ntwo", 2), ("three", 3)}
    assert ("alone", 9) in as_written(file, output_tokens=9)
    assert as_written(file, max_context_tokens=2) == {("one", 1)}
    workload = Workload(load_of(dataset=file), "words")
    next(workload.measured())
    assert workload.facts(1)["rows_skipped"] == 4


def test_a_conversation_keeps_its_system_message_and_its_turns(tmp_path):
    said = ["system", "be brief", "user", [{"type": "text", "text": "one"}], "assistant", "a b"]
    said += ["user", "two", "assistant", "c", "user", "three", "assistant", "d"]
    messages = [{"role": r, "content": c} for r, c in zip(said[::2], said[1::2], strict=True)]
    file = jsonl(tmp_path / "chat.jsonl", [{"messages": messages}])
    (got,) = drawn(dataset=file, endpoint="chat", verbatim=True, turns=2, requests=2)
    assert got.system == "be brief"
    turns = [(turn.prompt, turn.input_tokens, turn.output_tokens) for turn in got.turns]
    assert turns == [("one", 3, 2), ("two", None, 1)]


@pytest.mark.parametrize("length", [2, 6, 100])
def test_a_datasets_text_is_cut_or_joined_to_the_length(questions, length):
    prompts = words(drawn(dataset=questions, input_tokens=length, verbatim=True))
    assert {len(prompt) for prompt in prompts} == {length}
    assert all(set(prompt[::4]) == {"what"} for prompt in prompts)


ROWS = [{"prompt": "naïve 中", "output_tokens": 3}, {"prompt": "b ] c", "max_tokens": "2"}]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
SAVED = {
    "lines": LINES.encode(),
    "array": json.dumps(ROWS, indent=2).encode(),
    "bom-crlf-blank": ("\ufeff\n" + LINES + "\n\n").replace("\n", "\r\n").encode(),
    "utf-16": LINES.encode("utf-16"),
    "utf-16-be": LINES.encode("utf-16-be"),
    "gzip": gzip.compress(LINES.encode(), mtime=0),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, way):
    monkeypatch.setattr(files, "_PIECE", 5)
    (tmp_path / "data").write_bytes(SAVED[way])
    assert as_written(tmp_path / "data") == {("naïve 中", 3), ("b ] c", 2)}


TIGHT = {"output_tokens": 2, "max_context_tokens": 4}


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (b"", {}, "none of the 0 rows"),
        (b'{"a": 1}', {}, "none of the 1 rows"),
        (b'{"prompt": "a"}\n\nprompt,b\n', {}, "line 3 is not JSON"),
        (b'[{"prompt": "a"},', {}, "cut short"),
        (b'{"prompt": "caf\xe9"}', {}, "not UTF-8"),
        (b'["a", "b"]', {}, "load.output_tokens: no row"),
        (b'["a b c"]', {**TIGHT, "verbatim": True}, "the shortest has 5"),
        (b'["a b c"]', TIGHT, "the shortest has 8"),
        (b'["a"]', {"output_tokens": 2, "replay": True}, "needs a trace"),
        (b'{"input_length": 5, "output_length": 1}', {"replay": True}, "no `timestamp`"),
        (b'{"input_length": 5, "output_length": 1}', {"input_tokens": 4}, "decides the prompts"),
    ],
)
def test_an_unusable_dataset_is_refused(tmp_path, content, keys, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(SettingError, match=message):
        Workload(load_of(dataset=tmp_path / "data", **keys), "words")


def test_a_declared_format_never_changes_how_the_same_content_is_read(tmp_path):
    row = {"prompt": "a title", "messages": [{"role": "user", "content": "a question"}]}
    load = load_of(dataset=jsonl(tmp_path / "rows.jsonl", [row]), output_tokens=2)
    named = load.dataset.model_copy(update={"format": "prompts"})
    with pytest.raises(SettingError, match="format prompts, but its rows are in the format openai"):
        Workload(load.model_copy(update={"dataset": named}), "words")


def test_the_context_limit_holds_for_a_prompt_as_it_is_sent(tmp_path):
    file = jsonl(tmp_path / "rows.jsonl", ["word " * count for count in range(1, 21)])
    got = drawn(dataset=file, output_tokens=5, prefix_tokens=2, max_context_tokens=20, requests=20)
    assert max(map(len, words(got))) == 15


def test_a_dataset_is_read_once_and_again_only_if_its_cache_is_damaged(questions, monkeypatch):
    reads = []
    monkeypatch.setattr(
        reader, "read_rows", lambda *given: reads.append(1) or files.read_rows(*given)
    )
    for concurrency in (1, 2):
        prepared._opened.cache_clear()  # as in another process
        drawn(dataset=questions, concurrency=concurrency)
    assert len(reads) == 1

    prepared._opened.cache_clear()
    (cached,) = (prepared.cache_folder() / "datasets").iterdir()
    cached.write_bytes(cached.read_bytes()[:-20])
    assert len(drawn(dataset=questions)) == 10
    assert len(reads) == 2


def test_a_trace_shares_exactly_the_blocks_that_it_names(tmp_path):
    named = [(1100, [0, 1, 2]), (1030, [0, 1, 3]), (600, [0, 4])]
    rows = [{"input_length": n, "output_length": 1, "hash_ids": ids} for n, ids in named]
    a, b, c, again = words(drawn(dataset=jsonl(tmp_path / "trace.jsonl", rows), requests=4))
    assert [len(prompt) for prompt in (a, b, c, again)] == [1100, 1030, 600, 1100]
    assert (a[:1024], a[:512]) == (b[:1024], c[:512])
    assert a[1024:1028] != b[1024:1028]
    assert a[512:516] != c[512:516]
    assert a[:4] != again[:4]


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("fastchat_dummy_first40.json", ("Who", "What", "Can", "Introduce", "Tell", "Are", "Do")),
        ("one_conversation.json", "how could i implement"),
        ("one_conversation_empty_turn.json", "could you give me the gist"),
        ("one_row_swapped_roles.jsonl", "Sure, I can do that."),
    ],
)
@pytest.mark.data
def test_published_sharegpt_files_give_their_human_turns(name, opening):
    prompts = [prompt for prompt, _ in as_written(outside_data("sharegpt", name))]
    assert prompts
    assert all(prompt.startswith(opening) for prompt in prompts)


@pytest.mark.data
def test_the_published_mooncake_trace_keeps_its_lengths_times_and_blocks():
    file = outside_data("mooncake", "conversation_trace_first500.jsonl")
    rows = [json.loads(line) for line in file.read_text().splitlines()[:40]]
    got = list(islice(Workload(load_of(dataset=file, replay=True), "words").measured(), 40))
    assert [len(prompt) for prompt in words(got)] == [row["input_length"] for row in rows]
    assert [each.at_s for each in got] == [row["timestamp"] / 1000 for row in rows]
    assert len({tuple(prompt[:512]) for prompt in words(got)}) == 1
