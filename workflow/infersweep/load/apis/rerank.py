"""The reranking API that Cohere and Jina began, and that the engines have taken up."""

import re

import msgspec
from msgspec import Struct

from infersweep.load.apis.api import Body
from infersweep.load.apis.pooling import PoolingApi, PoolingReply, PoolingUsage, texts_of
from infersweep.load.conversation import Conversation

_QUERY_WORDS = 16
_QUERY_SHARE = 4  # the query has at most one in this many of a prompt's words
_WORD = re.compile(r"\s*\S+\s*")


class _Ranked(Struct, gc=False):
    relevance_score: float | None = None
    score: float | None = None
    meta_info: PoolingUsage | None = None  # SGLang counts each document apart


class _Ranking(Struct, gc=False):
    results: list[_Ranked] | None = None
    data: list[_Ranked] | None = None
    usage: PoolingUsage | None = None


_decode = msgspec.json.Decoder(_Ranking | list[_Ranked]).decode


class RerankReply(PoolingReply):
    __slots__ = ()

    def decode(self, data: bytes) -> _Ranking:
        ranking: _Ranking | list[_Ranked] = _decode(data)
        if isinstance(ranking, _Ranking):
            return ranking
        counts = [(each.meta_info and each.meta_info.prompt_tokens) or 0 for each in ranking]
        return _Ranking(ranking, usage=PoolingUsage(sum(counts)))

    def take(self, event: _Ranking) -> bool:
        results = event.results or event.data or []
        scored = [each.relevance_score is not None or each.score is not None for each in results]
        return self.take_result(bool(scored) and all(scored), event.usage)


class RerankApi(PoolingApi):
    path = "/rerank"
    reply = RerankReply
    has_chat_template = True  # separators at least, and for some models a whole instruction
    prompt_keys = ("query", "documents")

    def body(self, conversation: Conversation, shared: Body) -> Body:
        """The query takes the place of each prompt's opening, so each pair is a prompt's length."""
        texts = [_WORD.findall(text) for text in texts_of(conversation)]
        fewest = min(map(len, texts))
        if fewest < 2:  # a language without spaces
            texts = [list("".join(words)) for words in texts]
        taken = max(1, min(_QUERY_WORDS, min(map(len, texts)) // _QUERY_SHARE))
        query = "".join(texts[0][:taken]).strip()
        documents = ["".join(words[taken:]) or query for words in texts]
        return {**shared, "query": query, "documents": documents}

    def probe_body(self, model: str) -> Body:
        return {"model": model, "query": "Hello", "documents": ["Hello"]}

    def answers_probe(self, event: Body) -> bool:
        results = [event, *(event.get("results") or event.get("data") or ())]
        return any("relevance_score" in each or "score" in each for each in results)
