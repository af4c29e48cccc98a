import gzip
import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from infersweep.errors import SettingError
from infersweep.load.workloads.workload import Workload
from support.loads import jsonl, load_of


def replayed(file, **keys):
    """Each request's time and lengths."""
    sent = Workload(load_of(dataset=file, replay=True, **keys), "words").measured()
    return [
        (round(each.at_s, 6), turn.input_tokens, turn.output_tokens)
        for each in sent
        for turn in each.turns
    ]


def prompts(file, **keys):
    load = load_of(dataset=file, verbatim=True, requests=20, **keys)
    turns = (each.turns[0] for each in Workload(load, "words").measured())
    return {(turn.prompt, turn.output_tokens) for turn in turns}


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


TABLE = 'prompt,output_tokens\n"café, s’il vous plaît",3\n"say ""hi""\ntwice",1200\n'  # noqa: RUF001
SAVED = {
    "plain.csv": TABLE,
    "no-suffix": TABLE,
    "excel-utf8.csv": "\ufeff" + TABLE.replace("3\n", "3\r\n"),
    "excel.csv": TABLE.encode("cp1252"),
    "semicolons.csv": "sep=;\n" + TABLE.replace('",', '";').replace("t,o", "t;o"),
    "unicode.txt": TABLE.replace('",', '"\t').replace("t,o", "t\to").encode("utf-16"),
    "titled.csv": "Our prompts,\n,\n" + TABLE.replace("prompt,output_", "Prompt,Output ") + ",\n",
    "quoted.csv": TABLE.replace("prompt,output_tokens", '"prompt","output_tokens"'),
    "thousands.csv": TABLE.replace("1200", '"1,200"'),
    "packed.csv.gz": gzip.compress(TABLE.encode(), mtime=0),
}
ROWS = {("café, s’il vous plaît", 3), ('say "hi"\ntwice', 1200)}  # noqa: RUF001


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    assert prompts(saved(tmp_path, name, SAVED[name])) == ROWS


def test_parquet_and_a_frame_saved_as_json_are_tables_too(tmp_path):
    columns = dict(
        zip(("prompt", "output_tokens"), map(list, zip(*ROWS, strict=True)), strict=True)
    )
    pq.write_table(pa.table(columns), tmp_path / "rows")
    frame = {name: dict(enumerate(cells)) for name, cells in columns.items()}
    assert prompts(tmp_path / "rows") == prompts(saved(tmp_path, "f", json.dumps(frame))) == ROWS


def test_a_text_file_has_a_prompt_on_each_line(tmp_path):
    file = saved(tmp_path, "lines.txt", '[INST] one, two\r\n\r\n"three" four\r\nprompt')
    lines = {"[INST] one, two", '"three" four', "prompt"}
    assert prompts(file, output_tokens=2) == {(line, 2) for line in lines}


def test_an_instruction_is_sent_with_its_input(tmp_path):
    rows = [{"instruction": "add", "input": "1 2", "output": "it is 3"}]
    rows += [{"instruction": "greet", "input": "", "output": "hi"}]
    assert prompts(jsonl(tmp_path / "alpaca", rows)) == {("add\n\n1 2", 3), ("greet", 1)}


def test_named_columns_outrank_known_ones_and_may_be_nested(tmp_path):
    rows = [{"text": "a title", "ask": {"body": "why so"}, "said": "just so it is"}]
    columns = {"prompt": "ask.body", "reply": "said"}
    assert prompts(jsonl(tmp_path / "rows", rows), columns=columns) == {("why so", 4)}


def test_a_note_beside_a_prompt_is_not_taken_for_the_request(tmp_path):
    rows = [{"prompt": "a", "output_tokens": 1, "request": {"id": 1}}]
    rows += [{"request": {"prompt": "b", "max_tokens": 2}}]
    assert prompts(jsonl(tmp_path / "rows", rows)) == {("a", 1), ("b", 2)}


BAILIAN = [
    {"chat_id": n, "parent_chat_id": -1, "timestamp": 0.5 + 1.5 * n, "hash_ids": [n]}
    | {"input_length": 10 + n, "output_length": 2 + n}
    for n in (0, 1)
]
OWN = {"input_tokens": "a", "output_tokens": "b"}
TRACES = {
    "azure": (
        "TIMESTAMP,ContextTokens,GeneratedTokens\n"
        "2023-11-16 23:59:59.0000000,10,2\n2023-11-17 00:00:00.5000000,11,3\n",
        None,
    ),
    "burstgpt": ("Timestamp,Request tokens,Response tokens\n5,10,2\n6,9,0\n6.5,11,3\n", None),
    "bailian": ("\n".join(map(json.dumps, BAILIAN)), None),
    "unsorted": ("t,a,b\n2500,11,3\n1000,10,2\n", OWN | {"time_ms": "t"}),
    "decimal commas": ("t;a;b\n0,25;10;2\n1,750;11;3\n", OWN | {"time_s": "t"}),
    "zones": (
        "t,a,b\n2025-01-01T01:00:00+01:00,10,2\n2025-01-01T00:00:01.5Z,11,3\n",
        OWN | {"time_s": "t"},
    ),
    "us dates": (
        "t,a,b\n11/16/2023 6:15:46 PM,10,2\n11/16/2023 6:15:47.5 PM,11,3\n",
        OWN | {"time_s": "t"},
    ),
    "epoch": ("timestamp,input_length,output_length\n1700000000,10,2\n1700000001.5,11,3\n", None),
}


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_keeps_its_times_and_lengths(tmp_path, name):
    content, columns = TRACES[name]
    assert replayed(saved(tmp_path, "t", content), columns=columns) == [(0, 10, 2), (1.5, 11, 3)]


def test_a_trace_of_single_requests_has_text_for_an_outside_client(tmp_path):
    load = load_of(dataset=jsonl(tmp_path / "t", BAILIAN), client="aiperf", requests=2)
    assert [len(c.turns[0].prompt.split()) for c in Workload(load, "words").measured()] == [10, 11]


def test_a_table_of_text_replays_in_the_order_of_its_times(tmp_path):
    at = [datetime(2025, 1, 1, 0, 0, second) for second in (9, 1)]
    pq.write_table(pa.table({"q": ["late", "so early"], "at": at}), tmp_path / "log.parquet")
    keys = {"columns": {"prompt": "q", "time_s": "at"}, "verbatim": True, "replay_speed": 4}
    assert replayed(tmp_path / "log.parquet", output_tokens=1, **keys) == [(0, 2, 1), (2, 1, 1)]


def test_a_folder_is_its_files_one_after_the_other(tmp_path):
    (folder := tmp_path / "shards").mkdir()
    saved(folder, "1.csv", "prompt,output_tokens\none,1\n")
    before = load_of(dataset=folder).identity()
    saved(folder, "2.csv", "prompt,output_tokens\ntwo,2\n")
    assert prompts(folder) == {("one", 1), ("two", 2)}
    assert load_of(dataset=folder).identity() != before


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (
            "arrived,isl,osl\n0,5,2\n",
            {},
            "columns are 'arrived', 'isl', 'osl'.*`columns: {time_s: 'arrived', input_tokens: "
            "'isl', output_tokens: 'osl'}`",
        ),
        ("q,n\nhi,2\n", {"columns": {"prompt": "q", "reply": "a"}}, "reply: .* no column 'a'"),
        ("prompt,output_tokens\nwell, no,2\n", {}, "line 2 doesn't fit"),
        ('prompt,output_tokens\n"open,2\nb,3\n', {}, "doesn't fit"),
        ("prompt;output_tokens\nhi;1.200\n", {}, "row 1 .* output_tokens is '1.200'"),
        ("prompt\nжизнь\n".encode("cp1251"), {}, "save it in UTF-8"),
        (b"PK\x03\x04", {}, "save its table as CSV"),
        ("timestamp,input_tokens,output_tokens\n1,2,3\n", {"replay": True}, "seconds or in milli"),
        ("time_s,input_tokens,output_tokens\n1/2/2024 1:00:00,2,3\n", {"replay": True}, "swapped"),
        ("time_s,input_tokens,output_tokens\n1/22/2024 1:00,2,3\n", {"replay": True}, "seconds"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, content, keys, message):
    with pytest.raises(SettingError, match=message):
        Workload(load_of(dataset=saved(tmp_path, "rows.csv", content), **keys), "words")
