"""The APIs over the simulated batch."""

import asyncio
import json
import os
import time
from argparse import Namespace
from typing import Any

from infersweep.simulator import FINGERPRINT
from infersweep.simulator.batching import Batcher, Generation
from infersweep.simulator.prompts import pairs_to_rank, texts_to_embed
from infersweep.simulator.script import WORD, script_for
from infersweep.simulator.wire import END_OF_BODY, HttpExchange
from infersweep.simulator.wording import WORDINGS, Wording

_POOLED = {"/v1/embeddings": texts_to_embed, "/v1/rerank": pairs_to_rank}
API_PATHS = (*WORDINGS, *_POOLED)
LENGTH_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_VECTOR = [0.25] * 16


def model_list(options: Namespace) -> dict[str, Any]:
    models = [{"id": name, "object": "model"} for name in (options.model, *options.adapters)]
    return {"object": "list", "data": [{**model, "root": options.model} for model in models]}


class SimWorker:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.batcher = Batcher(options)
        self.loaded_at = time.monotonic() + options.startup_s
        self.requests = 0

    async def handle(self, exchange: HttpExchange) -> None:
        if time.monotonic() < self.loaded_at:
            exchange.refuse(503, "the model is loading")
        elif exchange.path in API_PATHS:
            await self._receive(exchange)
        elif exchange.path == "/health":
            exchange.reply({})
        elif exchange.path == "/v1/models":
            exchange.reply(model_list(self.options))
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

    async def _receive(self, exchange: HttpExchange) -> None:
        options = self.options
        self.requests += 1
        if options.exit_after and self.requests > options.exit_after:
            print(f"exiting after {options.exit_after} requests, as asked", flush=True)
            os._exit(70)
        if options.hang_after and self.requests > options.hang_after:
            await asyncio.Event().wait()
        if options.reject_every and self.requests % options.reject_every == 0:
            return exchange.refuse(503, "rejected, as asked")
        head = {"id": f"sim-{self.requests}", "model": options.model}
        head["system_fingerprint"] = FINGERPRINT
        try:
            request = json.loads(exchange.body)
            if exchange.path in _POOLED:
                wording, wanted, prompts = None, 0, _POOLED[exchange.path](request)
            else:
                wanted = int(next(filter(None, map(request.get, LENGTH_FIELDS)), 16))
                script = script_for(request, min(wanted, options.max_model_len))
                wording = WORDINGS[exchange.path](request, head, script)
                prompts = [wording.prompt(options.image_tokens)]
            longest = max(map(len, prompts))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return exchange.refuse(400, f"malformed request: {error!r}")
        if request.get("model", options.model) not in (options.model, *options.adapters):
            return exchange.refuse(404, f"the model here is {options.model}")
        if wanted < 0 or longest + wanted > options.max_model_len:
            limit = options.max_model_len
            return exchange.refuse(400, f"{longest} + {wanted} tokens; the limit is {limit}")
        if wording:
            return await self._generate(exchange, wording, prompts[0])
        return await self._pool(exchange, head, prompts)

    async def _generate(self, exchange: HttpExchange, wording: Wording, prompt: list[Any]) -> None:
        request, script = wording.request, wording.script
        streams, pieces, wanted = bool(request.get("stream")), script.pieces, script.tokens
        middle = wording.token(WORD, False, False)

        def on_token() -> None:
            count = generation.produced
            if exchange.writer.is_closing():
                generation.done.set_result(None)
            elif streams and (pieces or count in (1, wanted)):
                text = pieces[count - 1] if pieces else WORD
                token = wording.token(text, count == 1, count == wanted)
                exchange.writer.write(wording.opening() + token if count == 1 else token)
            elif streams:
                exchange.writer.write(middle)

        done = asyncio.get_running_loop().create_future()
        generation = Generation(prompt, wanted, on_token, done, bool(request.get("prefilled")))
        generation.model = request.get("model", self.options.model)
        if streams:
            exchange.begin_stream()
        self.batcher.submit(generation)
        await done
        if exchange.writer.is_closing():
            return
        if streams:
            exchange.writer.write(wording.closing(len(prompt), generation.cached) + END_OF_BODY)
        else:
            exchange.reply(wording.whole(len(prompt), generation.cached))

    async def _pool(
        self, exchange: HttpExchange, head: dict[str, Any], prompts: list[list[Any]]
    ) -> None:
        """Each text takes a place in the batch for the one step that reads it."""
        loop = asyncio.get_running_loop()
        readings = [Generation(each, 1, lambda: None, loop.create_future()) for each in prompts]
        for reading in readings:
            self.batcher.submit(reading)
        await asyncio.gather(*(reading.done for reading in readings))
        tokens, places = sum(map(len, prompts)), range(len(prompts))
        reply = {**head, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
        if exchange.path == "/v1/rerank":
            scores = [{"index": n, "relevance_score": 1 / (n + 1)} for n in places]
            return exchange.reply({**reply, "results": scores})
        vectors = [{"object": "embedding", "index": n, "embedding": _VECTOR} for n in places]
        return exchange.reply({**reply, "object": "list", "data": vectors})
