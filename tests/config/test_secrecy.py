import pytest

from infersweep.config.base import identity_of
from infersweep.model.findings import Problem
from infersweep.plan.identity import server_identity, taken_for_secrets
from infersweep.secrecy import is_secret_name, redact
from infersweep.terminal import plain_console
from support.experiments import settings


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


SECRET = "Zq81hGw0pLmn4XcV"


@pytest.mark.parametrize(
    "written",
    [
        {"extra": f'{{"api_key": "{SECRET}", "n": 1}}'},
        {"extra": f"{{'apiKey':'{SECRET}'}}"},
        {"index": f"https://{SECRET}@example.org/simple"},
        {"GITHUB_PAT": SECRET},
        {"weights": f"https://example.org/m?sv=1&sig={SECRET}&se=2"},
        {"url": f"https://example.org/v1?key={SECRET}"},
        {"LOGIN": f"hf_{SECRET}{SECRET}"},
    ],
)
def test_more_is_hidden_than_ids_leave_out(written):
    assert SECRET not in str(redact(written))
    assert SECRET in str(identity_of(written))


@pytest.mark.parametrize(
    "text", ["ssh://git@example.org/x", '{"max_tokens": 5000000}', "org/model@main", "sk-learn"]
)
def test_ordinary_text_stays(text):
    assert redact({"flag": text}) == {"flag": text}


def test_a_value_can_be_marked_as_no_secret():
    def point(model, **more):
        return settings(server={"engine": "sim", "env": {"MODEL_KEY": model}}, **more)

    small, large = "llama-3.1-8b-marked", "llama-3.1-70b-marked"
    assert taken_for_secrets(point(small)) == ["server.env.MODEL_KEY"]
    unmarked = server_identity(point(small))
    assert unmarked == server_identity(point(large))
    marked = [point(model, not_secret=["MODEL_KEY"]) for model in (small, large)]
    assert server_identity(marked[0]) != server_identity(marked[1])
    assert taken_for_secrets(marked[0]) == []
    assert redact({"MODEL_KEY": small}) == {"MODEL_KEY": small}
    assert server_identity(point(small)) == unmarked


def test_a_servers_escape_codes_are_shown_as_text(capsys):
    message = "\x1b[31mbad\x1b[0m \x1b]0;title\x07\x1b[2J"
    plain_console().print(message)
    assert capsys.readouterr().out == "bad \\x1b]0;title\\x07\n"
    assert "\x1b" not in Problem.ERRORS.found(message).message
