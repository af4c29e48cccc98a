"""Continuous batching with a finite capacity and a prefix cache, on a real clock."""

import asyncio
import math
import random
import time
from argparse import Namespace
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

BLOCK_TOKENS = 16
CACHE_BLOCKS = 100_000
# After a late wake-up, steps come no closer than this, since a burst would look like buffering.
_LEAST_GAP_S = 0.001


@dataclass(eq=False)
class Generation:
    prompt: Sequence[object]
    wanted: int
    on_token: Callable[[], None]
    done: asyncio.Future[None]
    prefilled: bool = False  # by another worker
    model: str = ""  # an adapter shares no cached block with its base
    eligible_at: float = 0
    cached: int = 0
    produced: int = 0


class Batcher:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        drift = math.exp(random.Random(options.seed).gauss(0, options.noise))
        self.seconds_per_ms = drift / options.speedup / 1000
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []
        self.cache: OrderedDict[int, None] = OrderedDict()
        self.cache_queries = self.cache_hits = self.kv_transfers = 0
        self.arrived = asyncio.Event()

    def submit(self, generation: Generation) -> None:
        delay_ms = 0 if generation.prefilled else self.options.ttft_ms
        generation.eligible_at = time.monotonic() + delay_ms * self.seconds_per_ms
        self.waiting.append(generation)
        self.arrived.set()

    @property
    def kv_cache_use(self) -> float:
        held = sum(len(generation.prompt) + generation.produced for generation in self.running)
        return float(held / (self.options.max_num_seqs * self.options.max_model_len))

    async def run(self) -> None:
        # Steps end on absolute deadlines, so that a late wake-up doesn't slow the model down.
        clock = emitted_at = 0.0
        while True:
            if not self.running:
                while not self.waiting:
                    self.arrived.clear()
                    await self.arrived.wait()
                clock = max(clock, self.waiting[0].eligible_at)
            step_ms = self._admit(clock) * self.options.prefill_ms_per_token
            step_ms += self.options.tpot_ms + self.options.tpot_ms_per_seq * len(self.running)
            clock += (step_s := step_ms * self.seconds_per_ms)
            can_spread = step_s > 4 * _LEAST_GAP_S  # a quicker model would never catch up
            due = max(clock, emitted_at + _LEAST_GAP_S * can_spread)
            await asyncio.sleep(max(0, due - time.monotonic()))
            self._emit()
            emitted_at = time.monotonic()

    def _admit(self, clock: float) -> int:
        """Fills the batch, and returns the prompt tokens that this step must compute."""
        tokens = 0
        while self.waiting and len(self.running) < self.options.max_num_seqs:
            if self.waiting[0].eligible_at > clock:
                break
            generation = self.waiting.popleft()
            self.running.append(generation)
            if generation.prefilled:
                self.kv_transfers += 1
            else:
                generation.cached = self._look_up(generation.prompt, generation.model)
                tokens += len(generation.prompt) - generation.cached
        return tokens

    def _look_up(self, prompt: Sequence[object], model: str) -> int:
        if not self.options.prefix_cache:
            return 0
        key, cached = hash(model), 0
        # The last token is always computed, as it is in real engines.
        for start in range(0, len(prompt) - BLOCK_TOKENS, BLOCK_TOKENS):
            key = hash((key, *prompt[start : start + BLOCK_TOKENS]))
            if key in self.cache and cached == start:
                cached += BLOCK_TOKENS
            self.cache[key] = None
            self.cache.move_to_end(key)
        while len(self.cache) > CACHE_BLOCKS:
            self.cache.popitem(last=False)
        self.cache_queries += len(prompt)
        self.cache_hits += cached
        return cached

    def _emit(self) -> None:
        for generation in self.running:
            if not generation.done.done():
                generation.produced += 1
                generation.on_token()
            if generation.produced == generation.wanted and not generation.done.done():
                generation.done.set_result(None)
        self.running = [generation for generation in self.running if not generation.done.done()]
