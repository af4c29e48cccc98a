"""The sentences here are those that the first release stored."""

import pytest

from infersweep.model.records import Imported
from support.records import repeats

CHUNKS = dict.fromkeys(("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms"), "empty_chunks")
SENTENCES = [
    ("ends at the first chunk with choices, even an empty one", CHUNKS),
    ("ends at the first chunk with choices, even one without text", CHUNKS),
    ("ends at [DONE], not at the last text", {"tpot_ms": "ends_at_done", "e2e_ms": "ends_at_done"}),
    ("ends with the reply, not at its last text", {"e2e_ms": "ends_with_reply"}),
    ("weighs each request by its output tokens", {"tpot_ms": "weighted_tpot"}),
    (
        "counted by the client's tokenizer, without a chat template",
        {"input_tokens": "client_counts_prompts"},
    ),
    ("leaves out the chat template's tokens", {"total_tokens_per_s": "no_template_tokens"}),
]


def measured_and_imported(**stored):
    record = repeats("a", [1000])[0].record
    source = Imported(tool="t", file="f", sha256="0", **stored)
    return [record.model_copy(update=part) for part in ({"workload": stored}, {"imported": source})]


@pytest.mark.parametrize(("sentence", "codes"), SENTENCES)
def test_a_stored_sentence_is_read_as_its_code(sentence, codes):
    for record in measured_and_imported(unlike_metrics={next(iter(codes)): sentence}):
        assert record.definitions == codes
        assert record.unlike_metrics.keys() == codes.keys()


def test_a_code_holds_whatever_its_words():
    stored = {"deviations": ["empty_chunks"], "unlike_metrics": {"ttft_ms": "reworded"}}
    assert [record.definitions for record in measured_and_imported(**stored)] == [CHUNKS] * 2


def test_a_later_releases_deviation_is_not_taken_for_our_definition():
    stored = {"deviations": ["new"], "unlike_metrics": {"ttft_ms": "ends elsewhere"}}
    for record in measured_and_imported(**stored):
        assert record.definitions == {"ttft_ms": "ends elsewhere"}
