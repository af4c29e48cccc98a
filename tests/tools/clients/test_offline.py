import json

import pytest

from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.endpoint import OfflineEngine
from infersweep.tools.clients import CLIENTS
from support.clients import after, host_session, job, stand_in
from support.experiments import settings

ENGINE = OfflineEngine(("--model", "some/model"), {"FROM_SERVER": "1"})
LOAD = {"client": "offline", "requests": 4, "input_tokens": 32, "output_tokens": 8}


def reporting(total, printed, requests=4):
    figures = {"elapsed_time": 2.0, "num_requests": requests, "total_num_tokens": total}
    return f"""import sys
print({printed!r})
open(sys.argv[sys.argv.index("--output-json") + 1], "w").write({json.dumps(figures)!r})"""


def measure(folder, monkeypatch, vllm, engine=ENGINE, **load):
    stand_in(folder, monkeypatch, "vllm", vllm)
    with host_session() as session:
        return CLIENTS["offline"]().run(job(engine, folder, {**LOAD, **load}, session=session))


def argv(folder, **load):
    return CLIENTS["offline"]().describe(job(ENGINE, folder, {**LOAD, **load}))[0].argv


def test_each_form_gets_the_length_flags_that_it_obeys(tmp_path):
    new, old = argv(tmp_path), argv(tmp_path, script="/app/benchmark_throughput.py")
    assert new[:5] == ("vllm", "bench", "throughput", "--model", "some/model")
    assert (after(new, "--random-input-len"), after(new, "--random-output-len")) == ("32", "8")
    assert old[:2] == ("python", "/app/benchmark_throughput.py")
    assert (after(old, "--input-len"), after(old, "--output-len")) == ("32", "8")
    assert "--num-warmups" not in new + old
    assert after(argv(tmp_path, warmup=3), "--num-warmups") == "3"


def test_output_and_total_rates_are_kept_apart(tmp_path, monkeypatch):
    got = measure(tmp_path, monkeypatch, reporting(160, "Total num output tokens:  32"))
    assert (got.metrics.output_tokens_per_s, got.metrics.total_tokens_per_s) == (16, 80)
    assert (got.metrics.input_tokens, got.metrics.ttft_ms.mean, got.findings) == (128, None, [])


def test_other_lengths_than_were_asked_make_the_point_invalid(tmp_path, monkeypatch):
    got = measure(tmp_path, monkeypatch, reporting(3456, "Total num output tokens:  384", 3))
    codes = [finding.code for finding in got.findings]
    assert codes == ["load_not_reached", "prompt_length", "short_outputs"]
    assert "1024.0 tokens where 32.0" in got.findings[1].message


@pytest.mark.parametrize(
    "printed",
    [
        "Throughput: 2.00 requests/s, 80.00 total tokens/s, 16.00 output tokens/s",
        "Throughput: 2.00 requests/s, 80.00 tokens/s",
    ],
)
def test_the_old_scripts_counts_are_called_estimates(tmp_path, monkeypatch, printed):
    script = tmp_path / "benchmark_throughput.py"
    script.write_text(reporting(160, printed))
    got = measure(tmp_path, monkeypatch, "exit(1)", script=script)
    assert (got.metrics.input_tokens, got.metrics.output_tokens) == (128, 32)
    assert [finding.code for finding in got.findings] == ["tokens_estimated"]


def test_the_async_engines_counts_are_estimates_wherever_it_is_turned_on(tmp_path, monkeypatch):
    engine = OfflineEngine((*ENGINE.flags, "--async-engine"), {})
    got = measure(tmp_path, monkeypatch, reporting(160, "Total num output tokens:  32"), engine)
    assert [finding.code for finding in got.findings] == ["tokens_estimated"]


def test_nothing_generated_is_a_failure(tmp_path, monkeypatch):
    with pytest.raises(MeasurementError, match="generated nothing"):
        measure(tmp_path, monkeypatch, reporting(128, "Total num output tokens:  0"))


def test_a_datasets_rows_are_chosen_by_role_and_within_the_benchmarks_bounds(tmp_path, monkeypatch):
    def row(*said):
        return {"conversations": [{"from": role, "value": text} for role, text in said]}

    rows = [
        row(("gpt", "Hello."), ("human", "one two three four"), ("gpt", "a b c d e")),
        row(("human", "long " * 1100), ("gpt", "a b c d e")),
        row(("human", "five six seven eight"), ("gpt", "a b c d e f")),
    ]
    (file := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    load = {"dataset": file, "input_tokens": None, "output_tokens": None, "verbatim": True}
    script = reporting(19, "Total num output tokens:  11", 2)
    assert measure(tmp_path, monkeypatch, script, **load, requests=2).findings == []
    given = [row["conversations"] for row in json.loads((tmp_path / "prompts.json").read_bytes())]
    assert {asked["value"]: len(reply["value"].split()) for asked, reply in given} == {
        "one two three four": 5,
        "five six seven eight": 6,
    }
    too_long = settings(load={**LOAD, **load, "output_tokens": 4096}).load
    with pytest.raises(SettingError, match="no row fits"):
        CLIENTS["offline"]().prepare(too_long, "words")


@pytest.mark.parametrize(
    ("load", "key"),
    [
        ({"concurrency": 4}, "concurrency"),
        ({"endpoint": "chat"}, "endpoint"),
        ({"ignore_eos": False}, "ignore_eos"),
        ({"temperature": 0.5}, "temperature"),
        ({"runtime": {"kind": "host"}}, "runtime"),
        ({"input_tokens": {"min": 1, "max": 9}}, "input_tokens"),
        ({"script": "old.py", "warmup": 2}, "warmup"),
        ({"dataset": "sharegpt"}, "input_tokens"),
        ({"args": {"output-len": 4}}, "args.output-len"),
    ],
)
def test_what_it_cannot_honour_is_refused(load, key):
    with pytest.raises(SettingError) as refused:
        CLIENTS["offline"]().check(settings(load={**LOAD, **load}).load)
    assert refused.value.key == f"load.{key}"
