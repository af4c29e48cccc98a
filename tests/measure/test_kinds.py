import pytest

from infersweep.errors import SettingError
from infersweep.measure.kinds import kind_of
from support.experiments import experiment

VLLM = "server: {engine: vllm, model: a/b}\n"
OFFLINE = "load: {client: offline, requests: 1}\n"
ACCURACY = "accuracy: {tasks: [gsm8k]}\n"
SEARCH = "search: {over: load.concurrency, min: 1, max: 8}\nslo: {ttft_ms: {p50: 9}}\n"


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("", {"OnlineKind"}),
        (OFFLINE, {"OfflineKind"}),
        (SEARCH, {"SearchKind"}),
        (ACCURACY, {"OnlineKind", "AccuracyKind"}),
    ],
)
def test_each_target_has_its_kind(text, kinds):
    assert {type(kind_of(target)).__name__ for target in experiment(VLLM + text).targets} == kinds


@pytest.mark.parametrize(
    ("text", "key"),
    [("observe: {profilers: [perf]}", "observe.profilers"), (ACCURACY, "accuracy")],
)
def test_offline_refuses_what_needs_a_server(text, key):
    for target in experiment(VLLM + OFFLINE + text).targets:
        with pytest.raises(SettingError, match="starts no server") as raised:
            kind_of(target).check(target)
        assert raised.value.key == key
