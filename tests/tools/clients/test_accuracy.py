import json

import pytest

from infersweep.errors import MeasurementError, SettingError, UsageError
from infersweep.launch.endpoint import Endpoint
from infersweep.tools import accuracy
from infersweep.tools.accuracy.results import NoScoreError, read_scores
from infersweep.tools.accuracy.tasks import staged_files
from support.clients import FIXTURES, after, host_session, stand_in
from support.experiments import settings
from support.needs import outside_data

SERVER = Endpoint("http://127.0.0.1:9", "served")
TASK, DATA = FIXTURES / "capitals" / "capitals.yaml", FIXTURES / "capitals" / "capitals.jsonl"


def scoring(**keys):
    return settings(accuracy={"tasks": ["gsm8k"], **keys}).accuracy


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("2023-05_llama7b_gsm8k_v0.3.json", {"gsm8k": 0.080364}),
        ("2024-08_llama3_8b_gsm8k.json", {"gsm8k_cot_llama": 0.772555}),
        ("2026-01_smollm.json", {"math_perturbed_full": 0, "math_rephrased_full": 0.0004}),
        ("2026-02_llama3_awq_gsm8k.json", {"gsm8k": 0.764215}),
        ("2026-04_kimi_groups.json", {"mmlu_pro": 0.732143}),
    ],
)
@pytest.mark.data
def test_published_results_give_their_main_scores(file, expected):
    scores, _ = read_scores(json.loads(outside_data("lm_eval", file).read_bytes()))
    assert scores == pytest.approx(expected, abs=1e-6)


def test_a_group_without_a_score_stands_for_its_members():
    report = {
        "results": {"all": {"alias": "all", " ": " "}, "a": {"acc,none": 0.5}, "b": {"f1": 0.25}},
        "group_subtasks": {"all": ["a", "b"]},
    }
    assert read_scores(report) == ({"a": 0.5, "b": 0.25}, {"a": {"acc": 0.5}, "b": {"f1": 0.25}})


def test_the_main_score_is_never_an_error_bar_a_count_or_a_perplexity():
    row = {"sample_len": 9, "loss,none": 3.0, "acc_stderr,none": 0.1, "acc,none": 0.7}
    report = {"results": {"t": row}, "higher_is_better": {"t": {"loss": False, "acc": True}}}
    assert read_scores(report)[0] == {"t": 0.7}
    with pytest.raises(NoScoreError, match="higher is better"):
        read_scores({"results": {"t": {"word_perplexity": 12.0, "acc": float("nan")}}})


def test_metric_picks_another_filter_or_names_those_there_are():
    report = {"results": {"t": {"exact_match,strict": 0.2, "exact_match,loose": 0.4}}}
    assert read_scores(report, "exact_match,loose")[0] == {"t": 0.4}
    assert read_scores(report, "exact_match")[0] == {"t": 0.2}
    with pytest.raises(NoScoreError, match="exact_match,strict or exact_match,loose"):
        read_scores(report, "f1")


def test_the_command_points_at_the_server_and_holds_no_key(tmp_path):
    chat = scoring(model="local-chat-completions", model_args={"num_concurrent": 4}, limit=5)
    keyed = Endpoint(SERVER.url, "a,b=c", api_key="dummy-key-123")
    process = accuracy.describe(chat, keyed, "some/tokenizer", tmp_path)
    assert json.loads(after(process.argv, "--model_args")) == {
        "model": "a,b=c",
        "base_url": "http://127.0.0.1:9/v1/chat/completions",
        "tokenized_requests": False,
        "tokenizer_backend": "none",
        "num_concurrent": 4,
    }
    assert "--apply_chat_template" in process.argv
    assert after(process.argv, "--limit") == "5"
    assert process.env["OPENAI_API_KEY"] == "dummy-key-123"
    assert "dummy-key-123" not in " ".join(process.argv)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"args": {"output-path": "x"}}, "accuracy.args.output-path"),
        ({"args": {"include_path": "x"}, "task_files": [TASK, DATA]}, "include_path"),
        ({"model_args": {"base_url": "http://127.0.0.1:1"}}, "model_args.base_url"),
        ({"model_args": {"auth_token": "dummy-key-123"}}, "load.api_key_env"),
        ({"task_files": [TASK]}, "reads capitals.jsonl; list that file"),
    ],
)
def test_what_cannot_work_is_refused(keys, named):
    with pytest.raises(SettingError, match=named):
        accuracy.check(scoring(**keys))


def test_a_local_task_counts_in_the_id_by_content(tmp_path):
    copy = tmp_path / DATA.name
    copy.write_bytes(DATA.read_bytes())
    original = scoring(task_files=[TASK, DATA]).identity()
    assert scoring(task_files=[TASK, copy]).identity() == original
    copy.write_text('{"country": "Chad", "capital": "N\'Djamena"}\n')
    assert scoring(task_files=[TASK, copy]).identity() != original
    with pytest.raises(UsageError, match=r"called capitals\.jsonl"):
        scoring(task_files=[DATA, copy])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_staged_task_reads_its_staged_data_and_keeps_its_tags(tmp_path, encoding):
    task = tmp_path / "mine.yml"
    text = TASK.read_text() + "process_docs: !function helpers.clean\n"
    task.write_text(text, encoding=encoding, newline="\r\n")
    staged = staged_files(scoring(task_files=[task, DATA]).task_files, tmp_path / "tasks")
    assert str(tmp_path / "tasks" / "capitals.jsonl") in staged["mine.yaml"].decode()
    assert "!function helpers.clean" in staged["mine.yaml"].decode()
    assert staged["capitals.jsonl"] == DATA.read_bytes()


@pytest.mark.parametrize(
    ("script", "timeout_s", "message"),
    [
        ("pass", None, r"exited with 0 but wrote no results\.json"),
        ("import time; time.sleep(500)", 0.2, r"accuracy\.timeout_s"),
    ],
)
def test_no_fresh_results_is_a_failure(tmp_path, monkeypatch, script, timeout_s, message):
    stand_in(tmp_path, monkeypatch, "lm_eval", script)
    earlier = tmp_path / "lm-eval" / "results_1.json"
    earlier.parent.mkdir()
    earlier.write_text('{"results": {"gsm8k": {"acc": 1.0}}}')
    with host_session() as session, pytest.raises(MeasurementError, match=message):
        accuracy.score(
            scoring(timeout_s=timeout_s), SERVER, "words", tmp_path, session, lambda: None
        )
