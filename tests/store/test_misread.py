import pytest

from infersweep.store.misread import misread_points
from support.loads import jsonl
from support.records import point_record

LENGTHS = {"input_length": 64, "output_length": 8}
BAILIAN = [{"chat_id": n, "parent_chat_id": -1, "timestamp": n / 2} for n in (1, 2)]


@pytest.mark.parametrize(
    ("rows", "replay", "reason"),
    [
        (BAILIAN, True, "times are seconds"),
        ([*BAILIAN, {"chat_id": 3, "parent_chat_id": 1}], False, "sessions were sent as unrelated"),
        ([{"session_id": name, "delay": 5} for name in "aba"], False, "sessions"),
        ([{"session_id": name} for name in "ab"], False, None),
        ([{"timestamp": 500}], True, None),
    ],
)
def test_an_old_point_of_a_misread_trace_is_stale_and_a_new_one_is_not(
    tmp_path, rows, replay, reason
):
    file = jsonl(tmp_path / "trace", [LENGTHS | row for row in rows])
    load = {"dataset": {"name": "trace", "path": str(file)}, "replay": replay}
    old = {"dataset_format": "mooncake"}
    records = {
        "old": point_record(load=load, workload=old),
        "new": point_record(load=load, workload=old | {"dataset_reader": 2}),
    }
    stale = misread_points(records, {})
    assert list(stale) == ["old"] * bool(reason)
    assert not reason or reason in stale["old"]
