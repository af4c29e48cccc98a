import pytest

from infersweep.store.misread import misread_points
from support.records import point_record

TOOLS = {"request_fields": {"tools": [{"type": "function"}]}}


@pytest.mark.parametrize(
    ("turns", "facts", "reasons", "words"),
    [
        (3, TOOLS, False, "tool calls"),
        (3, {}, True, "empty message"),
        (3, {}, False, None),
        (1, TOOLS, True, None),
        (3, {**TOOLS, "history_writer": 2}, True, None),
    ],
)
def test_a_point_is_stale_if_its_later_turns_would_now_differ(turns, facts, reasons, words):
    record = point_record(load={"endpoint": "chat", "turns": turns})
    record.workload = facts
    record.metrics.first_answer_ms.mean = record.metrics.ttft_ms.mean + 100 * reasons
    stale = misread_points({"point": record}, {})
    assert words in stale["point"] if words else stale == {}
