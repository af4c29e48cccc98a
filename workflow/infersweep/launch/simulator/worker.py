"""The OpenAI API over the simulated batch. One word is one token."""

import asyncio
import json
import os
import time
from argparse import Namespace
from typing import Any

from infersweep.launch.simulator import FINGERPRINT
from infersweep.launch.simulator.batching import Batcher, Generation
from infersweep.launch.simulator.wire import END_OF_STREAM, Exchange, event

GENERATING_PATHS = ("/v1/completions", "/v1/chat/completions")
_WORD = " the"


def model_list(name: str) -> dict[str, Any]:
    return {"object": "list", "data": [{"id": name, "root": name, "object": "model"}]}


class Worker:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.batcher = Batcher(options)
        self.loaded_at = time.monotonic() + options.startup_s
        self.requests = 0

    async def handle(self, exchange: Exchange) -> None:
        if time.monotonic() < self.loaded_at:
            exchange.refuse(503, "the model is loading")
        elif exchange.path in GENERATING_PATHS:
            await self._receive(exchange)
        elif exchange.path == "/health":
            exchange.reply({})
        elif exchange.path == "/v1/models":
            exchange.reply(model_list(self.options.model))
        elif exchange.path == "/metrics":
            exchange.reply(self._metrics())
        elif exchange.path == "/reset_prefix_cache":
            self.batcher.cache.clear()
            exchange.reply({})
        else:
            exchange.refuse(404, f"no such path: {exchange.path}")

    def _metrics(self) -> str:
        batcher = self.batcher
        values = {
            "num_requests_running": len(batcher.running),
            "num_requests_waiting": len(batcher.waiting),
            "kv_cache_usage_perc": batcher.kv_cache_use,
            "prefix_cache_queries_total": batcher.cache_queries,
            "prefix_cache_hits_total": batcher.cache_hits,
        }
        if self.options.role == "decode":
            values["kv_transfers_total"] = batcher.kv_transfers
        return "".join(
            f"# TYPE sim:{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
            f"sim:{name} {value}\n"
            for name, value in values.items()
        )

    async def _receive(self, exchange: Exchange) -> None:
        options = self.options
        self.requests += 1
        if options.exit_after and self.requests > options.exit_after:
            print(f"exiting after {options.exit_after} requests, as asked", flush=True)
            os._exit(70)
        if options.hang_after and self.requests > options.hang_after:
            await asyncio.Event().wait()
        if options.reject_every and self.requests % options.reject_every == 0:
            return exchange.refuse(503, "rejected, as asked")
        try:
            request = json.loads(exchange.body)
            prompt = _tokens(request)
            wanted = int(request.get("max_completion_tokens") or request.get("max_tokens") or 16)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            return exchange.refuse(400, f"malformed request: {error!r}")
        if request.get("model", options.model) != options.model:
            return exchange.refuse(404, f"the model here is {options.model}")
        if wanted < 1 or len(prompt) + wanted > options.max_model_len:
            limit = options.max_model_len
            return exchange.refuse(400, f"{len(prompt)} + {wanted} tokens; the limit is {limit}")
        return await self._generate(exchange, request, prompt, wanted)

    async def _generate(
        self, exchange: Exchange, request: dict[str, Any], prompt: list[Any], wanted: int
    ) -> None:
        chat, streams = "messages" in request, bool(request.get("stream"))
        kind = f"chat.completion{'.chunk' * streams}" if chat else "text_completion"
        head = {"id": f"sim-{self.requests}", "object": kind, "model": self.options.model}
        head["system_fingerprint"] = FINGERPRINT

        def answer(text: str, finish: str | None) -> dict[str, Any]:
            message = {"role": "assistant", "content": text}
            content = {"delta" if streams else "message": message} if chat else {"text": text}
            return {**head, "choices": [{"index": 0, **content, "finish_reason": finish}]}

        middle, last = event(answer(_WORD, None)), event(answer(_WORD, "length"))

        def on_token() -> None:
            if exchange.writer.is_closing():
                generation.done.set_result(None)
            elif streams:
                exchange.writer.write(last if generation.produced == wanted else middle)

        done = asyncio.get_running_loop().create_future()
        generation = Generation(prompt, wanted, on_token, done, bool(request.get("prefilled")))
        if streams:
            exchange.begin_stream()
        self.batcher.submit(generation)
        await done
        if exchange.writer.is_closing():
            return
        usage = {
            "prompt_tokens": len(prompt),
            "completion_tokens": wanted,
            "total_tokens": len(prompt) + wanted,
            "prompt_tokens_details": {"cached_tokens": generation.cached},
        }
        if not streams:
            exchange.reply({**answer(_WORD * wanted, "length"), "usage": usage})
        elif (request.get("stream_options") or {}).get("include_usage"):
            exchange.writer.write(event({**head, "choices": [], "usage": usage}) + END_OF_STREAM)
        else:
            exchange.writer.write(END_OF_STREAM)


def _tokens(request: dict[str, Any]) -> list[Any]:
    if "messages" in request:
        return [word for message in request["messages"] for word in _words(message["content"])]
    prompt = request["prompt"]
    if isinstance(prompt, list) and len(prompt) == 1 and not isinstance(prompt[0], int):
        prompt = prompt[0]
    return prompt.split() if isinstance(prompt, str) else [int(token) for token in prompt]


def _words(content: Any) -> list[str]:
    if isinstance(content, list):
        return [word for part in content for word in part.get("text", "").split()]
    return list((content or "").split())
