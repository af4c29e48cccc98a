"""OpenAI's embeddings API."""

import msgspec
from msgspec import Raw, Struct

from infersweep.load.apis.api import Body
from infersweep.load.apis.pooling import PoolingApi, PoolingReply, PoolingUsage, texts_of
from infersweep.load.conversation import Conversation


class _Embedding(Struct, gc=False):
    embedding: Raw = Raw()  # thousands of numbers, which nobody here needs


class _Embeddings(Struct, gc=False):
    data: list[_Embedding] | None = None
    usage: PoolingUsage | None = None


_decode = msgspec.json.Decoder(_Embeddings).decode
_NO_VECTOR = [Raw(text) for text in (b"", b"[]", b'""', b"null")]


class EmbeddingsReply(PoolingReply):
    __slots__ = ()

    def decode(self, data: bytes) -> _Embeddings:
        return _decode(data)

    def take(self, event: _Embeddings) -> bool:
        vectors = [each.embedding not in _NO_VECTOR for each in event.data or ()]
        return self.take_result(bool(vectors) and all(vectors), event.usage)


class EmbeddingsApi(PoolingApi):
    path = "/embeddings"
    reply = EmbeddingsReply
    prompt_keys = ("input",)

    def body(self, conversation: Conversation, shared: Body) -> Body:
        texts = texts_of(conversation)
        return {**shared, "input": texts if len(texts) > 1 else texts[0]}

    def probe_body(self, model: str) -> Body:
        return {"model": model, "input": "Hello"}

    def answers_probe(self, event: Body) -> bool:
        return any(each.get("embedding") for each in event.get("data") or ())
