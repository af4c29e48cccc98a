"""The one table of deviations: the ways in which other tools define a metric unlike us."""

from collections.abc import Iterable, Mapping
from enum import Enum


class Deviation(Enum):
    """Each with the metrics that it changes, and how. Its code is its name."""

    EMPTY_CHUNKS = (
        ("ttft_ms", "ends at the first chunk with choices, even one without text"),
        ("tpot_ms", "runs between the first and last chunks with choices, even ones without text"),
        ("itl_ms", "includes gaps next to chunks without text"),
        ("e2e_ms", "ends at the last chunk with choices, even one without text"),
    )
    ENDS_AT_DONE = (
        ("tpot_ms", "ends at [DONE], not at the last text"),
        ("e2e_ms", "ends at [DONE], not at the last text"),
    )
    ENDS_WITH_REPLY = (("e2e_ms", "ends with the reply, not at its last text"),)
    WEIGHTED_TPOT = (("tpot_ms", "weighs each request by its output tokens"),)
    CLIENT_COUNTS_PROMPTS = (
        ("input_tokens", "counted by the client's tokenizer, without a chat template"),
    )
    NO_TEMPLATE_TOKENS = (("total_tokens_per_s", "leaves out the chat template's tokens"),)

    @property
    def code(self) -> str:
        return self.name.lower()


_BY_CODE = {deviation.code: deviation for deviation in Deviation}
# The first release stored sentences alone. When you reword one, add its old wording here.
_BY_SENTENCE = {
    **{how: deviation for deviation in Deviation for _, how in deviation.value},
    "ends at the first chunk with choices, even an empty one": Deviation.EMPTY_CHUNKS,
}


def in_words(deviations: Iterable[Deviation]) -> dict[str, str]:
    """For people to read: `ttft_ms` -> how it differs."""
    return dict(pair for deviation in deviations for pair in deviation.value)


def stored_deviations(codes: Iterable[str], sentences: Mapping[str, str]) -> list[Deviation]:
    found = [*map(_BY_CODE.get, codes), *map(_BY_SENTENCE.get, sentences.values())]
    return [deviation for deviation in Deviation if deviation in found]
