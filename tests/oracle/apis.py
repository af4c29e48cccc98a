"""Words the oracle's replies as each API does, for the real client to read at their times."""

import json
from dataclasses import dataclass

from infersweep.load.builtin.messages import Payload
from infersweep.load.builtin.request import Request
from infersweep.load.builtin.table import as_table
from infersweep.load.workloads.tokenizer import WordTokenizer
from oracle.scenarios import Scenario
from support.mock_server import sse


def _responses(prompt, reply, is_cut):
    details = {"reasoning_tokens": reply.reasoning}
    usage = {"input_tokens": prompt, "output_tokens": reply.usage, "output_tokens_details": details}
    status = "incomplete" if is_cut else "completed"
    response = {"status": status, "usage": usage if reply.usage else None}
    return (
        lambda text: {"type": "response.output_text.delta", "delta": text},
        {"type": f"response.{status}", "response": response},
        lambda text: response | {"output": [{"type": "message", "content": [{"text": text}]}]},
    )


def _messages(prompt, reply, is_cut):
    usage = {"input_tokens": prompt, "output_tokens": reply.usage} if reply.usage else None
    stop = {"stop_reason": "max_tokens" if is_cut else "end_turn"}
    return (
        lambda text: {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
        {"type": "message_delta", "delta": stop, "usage": usage},
        lambda text: {"content": [{"type": "text", "text": text}], **stop, "usage": usage},
    )


def _pooled(result):
    return lambda prompt, *_: (None, None, lambda _: result | {"usage": {"total_tokens": prompt}})


WORDINGS = {
    "responses": _responses,
    "messages": _messages,
    "embeddings": _pooled({"data": [{"embedding": [0.5]}]}),
    "rerank": _pooled({"results": [{"relevance_score": 0.5}]}),
}


@dataclass(frozen=True)
class WordedScenario(Scenario):
    """Its `load` names the API."""

    def _row(self, number, request):
        known, reply, api = super()._row(number, request), request.reply, self.load["endpoint"]
        if reply.error:
            return known | ({"asked_output_tokens": 0} if api in ("embeddings", "rerank") else {})
        chunk, ending, whole = WORDINGS[api](request.prompt, reply, not self.ends_by_itself)
        texts = [" one" * count or " " for _, count in reply.chunks]
        reads = [(reply.ended, json.dumps(whole("".join(texts))).encode())]
        if reply.is_streamed:
            times = [time for time, _ in reply.chunks]
            reads = [*zip(times, map(sse, map(chunk, texts)), strict=True)]
            reads.append((reply.ended, sse(ending)))
        lengths = request.prompt, known["asked_output_tokens"]
        payload = Payload(number, known["scheduled_s"], b"", b"", api, reply.is_streamed, *lengths)
        sent = Request(payload)
        sent.sent, sent.lag_s = request.sent, 5e-5
        head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % sum(len(d) for _, d in reads)
        for sent.reply.now, data in [(request.sent, head), *reads]:
            sent.reply.feed(data)
        sent.reply.close()
        return as_table([sent.record(0)], lambda _: WordTokenizer(), []).to_pylist()[0]
