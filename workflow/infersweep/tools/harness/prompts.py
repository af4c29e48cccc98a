"""The files that hand an outside client the very prompts that the built-in one would send."""

import json
import shutil
from itertools import islice
from pathlib import Path

from infersweep.config.load import Load
from infersweep.launch.process import Checkpoint
from infersweep.load.conversation import Conversation
from infersweep.load.workloads.tokenizer import WORDS, tokenizer_file
from infersweep.load.workloads.workload import Workload
from infersweep.tools.harness.replies import Prompt

# Under a duration, nobody knows how many prompts will be needed.
_FASTEST_TOKEN_S = 0.001
_WARM_SPEEDUP = 4  # over the warm-up's quickest reply
_FEWEST_TOKENS, _MOST_TOKENS = 1 << 18, 1 << 26

_WORD_TOKENIZER: dict[str, object] = {
    "version": "1.0",
    "added_tokens": [],
    "normalizer": None,
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "post_processor": None,
    "decoder": None,
    "model": {"type": "WordLevel", "vocab": {"[UNK]": 0}, "unk_token": "[UNK]"},
}


def draw_prompts(
    workload: Workload, load: Load, token_s: float | None, checkpoint: Checkpoint
) -> list[Prompt]:
    """`token_s` is the time per output token that the warm-up saw, if there was one."""
    source, prompts = workload.measured(), []
    token_s = token_s / _WARM_SPEEDUP if token_s else _FASTEST_TOKEN_S
    wanted_output = (load.duration_s or 0) * (load.concurrency or 1) / token_s
    is_endless = load.duration_s and not load.rate
    inputs = outputs = 0
    while batch := [_as_prompt(conversation) for conversation in islice(source, 32)]:
        prompts += batch
        inputs += sum(prompt.input_tokens for prompt in batch)
        outputs += sum(prompt.output_tokens for prompt in batch)
        checkpoint()
        enough = inputs >= (_FEWEST_TOKENS if outputs >= wanted_output else _MOST_TOKENS)
        if is_endless and enough and len(prompts) >= 2 * (load.concurrency or 1):
            break
    return prompts


def _as_prompt(conversation: Conversation) -> Prompt:
    (turn,) = conversation.turns
    text = "\n\n".join(filter(None, (conversation.system, str(turn.prompt))))
    return Prompt(text, turn.input_tokens or 0, turn.output_tokens, conversation.fingerprint)


def write_tokenizer(source: str, folder: Path) -> None:
    """As a folder that transformers loads. A Workload has already fetched and checked it."""
    folder.mkdir(exist_ok=True)
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if source == WORDS:
        (folder / "tokenizer.json").write_text(json.dumps(_WORD_TOKENIZER))
    else:
        shutil.copyfile(tokenizer_file(source), folder / "tokenizer.json")
