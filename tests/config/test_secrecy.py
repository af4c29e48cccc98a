import pytest

from infersweep.secrecy import is_secret_name, redact


@pytest.mark.parametrize(
    "name",
    ["HF_TOKEN", "api-key", "OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "hf-token", "password"],
)
def test_names_of_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["max-num-batched-tokens", "eos-token", "tokenizer", "api_key_env", "ms-per-token"]
)
def test_ordinary_names(name):
    assert not is_secret_name(name)


def test_secrets_are_found_in_arguments_headers_and_addresses():
    argv = ["x", "--api-key", "a", "--hf-token=b", "Authorization: Bearer c", "http://me:d@host/"]
    assert redact([*argv, "--port", "1"]) == [
        "x",
        "--api-key",
        "[redacted]",
        "--hf-token=[redacted]",
        "Authorization: [redacted]",
        "http://me:[redacted]@host/",
        "--port",
        "1",
    ]
