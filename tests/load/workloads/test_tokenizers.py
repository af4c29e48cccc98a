"""Prompts have their exact length when a server's tokenizer counts them."""

import json
import string
from itertools import product

import pytest
import tokenizers

from infersweep.errors import SettingError
from infersweep.load.workloads.workload import Workload
from support.loads import jsonl, load_of
from support.needs import MODEL

TEXT = "Ünïcode 中文 😀😀 and    code:\n\n\tfor x in y[1:]: print(x)  # it's 12345.678 " * 3


@pytest.fixture
def folder_with_bos(tmp_path):
    """A word-piece tokenizer that opens each prompt with a special token."""
    pieces = ["[UNK]", "<s>", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    pieces += map("".join, product("abcdefgh", repeat=2))
    first = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    description = {
        "version": "1.0",
        "truncation": {
            "max_length": 8,
            "strategy": "LongestFirst",
            "stride": 0,
            "direction": "Right",
        },
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, text],
            "pair": [first, text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {piece: number for number, piece in enumerate(pieces)},
        },
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    return tmp_path


def check_exact_lengths(source, file, tmp_path):
    server = tokenizers.Tokenizer.from_file(str(file)).compile()
    dataset = jsonl(tmp_path / "texts.jsonl", [TEXT[start:] for start in range(0, 60, 7)])
    for length, endpoint, keys in product(
        (16, 33, 700), ("completions", "chat"), ({}, {"dataset": dataset}, {"prefix_tokens": 7})
    ):
        load = load_of(**keys, input_tokens=length, output_tokens=1, endpoint=endpoint)
        texts, ids = (Workload(load, source, token_ids=flag).measured() for flag in (False, True))
        for as_text, as_ids in zip(texts, ids, strict=True):
            special, prompt = endpoint == "completions", as_text.turns[0].prompt
            counted = server.encode(prompt, add_special_tokens=special, truncation=None).ids
            assert len(counted) == as_text.turns[0].input_tokens == length
            if special and "dataset" not in keys:
                # Only the first word differs: as an id, it has a space before it.
                assert as_ids.turns[0].prompt[2:] == counted[2:]


def test_lengths_are_exact_with_a_bos_token(folder_with_bos, tmp_path):
    check_exact_lengths(str(folder_with_bos), folder_with_bos / "tokenizer.json", tmp_path)


@pytest.mark.hub
@pytest.mark.parametrize("name", [MODEL, "openai-community/gpt2", "google-t5/t5-small"])
def test_lengths_are_exact_on_published_tokenizers(name, tmp_path):
    from huggingface_hub import hf_hub_download

    check_exact_lengths(name, hf_hub_download(name, "tokenizer.json"), tmp_path)


def test_a_prompt_must_have_room_beside_its_special_tokens(folder_with_bos):
    with pytest.raises(SettingError, match="input_tokens: must be above 1"):
        Workload(load_of(input_tokens=1), str(folder_with_bos))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model.gguf", "GGUF"),
        ("absent", "there is no"),
        ("", "there is no"),
        ("bad.json", "can't read"),
    ],
)
def test_a_tokenizer_that_cannot_be_had_is_refused(tmp_path, name, message):
    (tmp_path / "bad.json").write_text("{}")
    with pytest.raises(SettingError, match=f"load.tokenizer: .*{message}"):
        Workload(load_of(), str(tmp_path / name))
