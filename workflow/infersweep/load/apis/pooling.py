"""What embeddings and reranking share: the model reads a prompt, and generates nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from infersweep.load.apis.api import Api, Body
from infersweep.load.apis.reply import Reply, Usage
from infersweep.load.conversation import Conversation

if TYPE_CHECKING:
    from infersweep.config.load import Load
    from infersweep.launch.endpoint import Endpoint


class PoolingUsage(Usage, gc=False):
    total_tokens: int | None = None  # all that some servers give


class PoolingReply(Reply):
    __slots__ = ()
    generates = False

    def __init__(self, stream: bool) -> None:
        super().__init__(stream=False)

    def take_result(self, is_there: bool, usage: PoolingUsage | None) -> bool:
        if usage:
            usage.prompt_tokens = usage.prompt_tokens or usage.total_tokens
            self.usage = usage
        self.done = is_there
        return is_there


class PoolingApi(Api):
    generates = False
    length_fields = ()

    def shared_fields(self, load: "Load", endpoint: "Endpoint") -> Body:
        return {"model": load.model or endpoint.model}

    def add_turn(
        self, body: Body, reply: Reply, text: str, output_tokens: int, images: Sequence[str] = ()
    ) -> None:
        raise NotImplementedError("a load that generates nothing has no second turn")


def texts_of(conversation: Conversation) -> list[str]:
    turn = conversation.turns[0]
    first = "\n\n".join(filter(None, [conversation.system, str(turn.prompt)]))
    return [first, *turn.more_texts]
