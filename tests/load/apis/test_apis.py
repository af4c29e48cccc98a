import subprocess
import sys
from typing import get_args

import pytest

from infersweep.config.load import Load
from infersweep.launch.deployment import Deployment
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.readiness import Readiness
from infersweep.load.apis import APIS
from infersweep.load.conversation import Conversation, Turn
from support.mock_server import mock_server, token


def test_the_table_has_the_apis_that_an_experiment_may_name():
    assert set(APIS) == set(get_args(Load.model_fields["endpoint"].annotation))


def said(*messages):
    return {"messages": [{"role": role, "content": text} for role, text in messages]}


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("completions", {"prompt": "Hi"}, {"prompt": "Hi there\n\nMore"}),
        (
            "chat",
            said(("user", "Hi")),
            said(("user", "Hi"), ("assistant", " there"), ("user", "More")),
        ),
    ],
)
def test_a_later_turn_carries_the_answer_forward(name, first, second):
    body = APIS[name].body(Conversation([Turn("Hi", 1, 7)], b""), {"model": "m"})
    assert body == {"model": "m", "max_tokens": 7, **first}
    reply = APIS[name].reply(stream=True)
    reply.add_text(" there")
    APIS[name].add_turn(body, reply, "More", 9)
    assert body == {"model": "m", "max_tokens": 9, **second}


@pytest.mark.parametrize(
    ("name", "prompt"), [("completions", {"prompt": "Hello"}), ("chat", said(("user", "Hello")))]
)
def test_readiness_asks_through_the_api_that_it_is_handed(name, prompt):
    with mock_server(lambda call: call.whole(token())) as server:
        deployment = Deployment(Endpoint(server.url, "m"), ())
        with Readiness(deployment, [APIS[name]], 10) as readiness:
            assert readiness.wait(10)
    assert server.bodies == [{"model": "m", "max_tokens": 2, **prompt}]


def test_a_worker_imports_nothing_heavy():
    program = "import sys, infersweep.load.builtin.worker; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "infersweep.load.apis.chat" in imported
    assert not {"numpy", "pyarrow", "pydantic"} & set(imported)
