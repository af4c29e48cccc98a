"""Replies of unusual shapes, through the real client: some are healthy, and some only look it."""

import pytest

from infersweep.model.figures import withheld
from support.loads import load_of, measure, new_client
from support.mock_server import DONE, delta, mock_server

FIRST_S, STEP_S = 0.15, 0.03
WORDS = ["Certainly", "!", " Here", " is", " a", " list", " of", " it", "."]


def paced(texts):
    return [FIRST_S, *(step for text in texts for step in (delta(content=text), STEP_S))]


def measured(folder, answer, **keys):
    keys = {"endpoint": "chat", "ignore_eos": False, "output_tokens": 64, **keys}
    with mock_server(answer) as server, new_client() as client:
        return measure(client, server.url, folder, load_of(concurrency=6, requests=6, **keys))


@pytest.mark.parametrize("tokens", [1, 2])
def test_a_few_tokens_and_an_eos_have_a_ttft_and_no_tpot(tmp_path, tokens):
    def answer(call):
        return call.stream(*paced([" yes"] * tokens), delta("stop"), call.usage(tokens + 1), DONE)

    gone = withheld(measured(tmp_path, answer).findings)
    assert "tpot_ms.p50" in gone
    assert "ttft_ms.p50" not in gone


def test_a_long_first_word_is_no_bundle(tmp_path):
    def answer(call):
        return call.stream(*paced(WORDS * 3), delta("stop"), call.usage(28), DONE)

    assert "ttft_ms.p50" not in withheld(measured(tmp_path, answer, tokenizer="server").findings)


def test_a_tool_call_that_comes_whole_after_its_name_was_held(tmp_path):
    def called(**function):
        return delta(tool_calls=[{"index": 0, "id": "c", "function": function}])

    def answer(call):
        pieces = [FIRST_S, called(name="f"), 0.002, called(arguments=" a" * 39)]
        return call.stream(*pieces, delta("tool_calls"), call.usage(40), DONE)

    assert {"ttft_ms.p50", "tpot_ms.p50"} <= withheld(measured(tmp_path, answer).findings).keys()


def test_replies_that_lack_the_others_reason_and_usage_were_broken_off(tmp_path):
    def answer(call):
        ending = [delta("stop"), call.usage(3)] if call.number % 2 else []
        return call.stream(*paced([" a"] * 3), *ending, DONE)

    assert "3 of 6 replies" in measured(tmp_path, answer).found["short_outputs"]
