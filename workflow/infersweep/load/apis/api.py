"""What the rest of the package may ask of an API."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from infersweep.load.apis.reply import Reply
from infersweep.load.conversation import Conversation

if TYPE_CHECKING:  # workers start sooner without pydantic
    from infersweep.config.load import Load
    from infersweep.launch.endpoint import Endpoint

Body = dict[str, Any]


class Api(ABC):
    path: str  # after `server.api_path`
    prompt_keys: tuple[str, ...]  # the fields that hold the prompt
    reply: type[Reply]  # reads one reply, and its chunks
    # The server wraps messages, a system message among them, in tokens of its own.
    has_chat_template = False
    takes_token_ids = False  # as a prompt, where the server's dialect does too
    takes_images = False
    generates = True  # false where a reply has no output tokens, and so no next turn
    # The fields that can hold the output length. The first is used unless a body has another.
    length_fields: tuple[str, ...] = ("max_tokens",)

    def headers(self, api_key: str | None) -> dict[str, str]:
        """Beyond the endpoint's own."""
        return {}

    def output_limit(self, body: Body) -> int | None:
        return next((body[name] for name in self.length_fields if body.get(name)), None)

    def limit_output(self, body: Body, tokens: int) -> None:
        for name in [name for name in self.length_fields if name in body] or self.length_fields[:1]:
            body[name] = tokens

    def shared_fields(self, load: "Load", endpoint: "Endpoint") -> Body:
        """All of a body but the prompt, its output length and `load.extra_body`."""
        return {
            "model": load.model or endpoint.model,
            "temperature": load.temperature,
            "stream": load.stream,
            **(endpoint.dialect.full_length_fields if load.ignore_eos else {}),
        }

    @abstractmethod
    def body(self, conversation: Conversation, shared: Body) -> Body:
        """The conversation's first request."""

    @abstractmethod
    def add_turn(
        self, body: Body, reply: Reply, text: str, output_tokens: int, images: Sequence[str] = ()
    ) -> None:
        """Changes a request that got `reply` into the conversation's next.

        After a tool call, `text` is the tool's answer.
        """

    @abstractmethod
    def probe_body(self, model: str) -> Body:
        """A small request that only a server which is ready can answer."""

    @abstractmethod
    def answers_probe(self, event: Body) -> bool:
        """Whether a whole reply, or one event of a stream, holds a result."""
