"""A batching server on an imagined clock, which knows when it made each token."""

import heapq
import math
from collections import deque
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Server:
    """Times are seconds."""

    delay: float = 0.09  # before a request can join a step
    prefill_per_token: float = 0.0
    step: float = 0.01
    step_per_request: float = 0.0
    slots: int = 1000
    drafted: int = 0  # with speculation, a step makes up to this many more tokens
    jitter: float = 0.0  # of a step, as a share

    def slowed(self, factor):
        names = ("delay", "prefill_per_token", "step", "step_per_request")
        return replace(self, **{name: getattr(self, name) * factor for name in names})

    def capacity(self, requests):
        """Requests like these a second, with every slot busy."""
        steps = sum(len(request.steps) for request in requests) / len(requests)
        prompt = sum(request.prompt for request in requests) / len(requests)
        full_step = self.step + self.step_per_request * self.slots
        return 1 / (prompt * self.prefill_per_token + steps * full_step / self.slots)


@dataclass
class Request:
    prompt: int
    wanted: int
    fault: str | None = None  # `hang` or `refuse`
    sent: float = 0.0
    steps: list = field(default_factory=list)  # (time, tokens)
    made: int = 0
    reply: object = None
    following: object = None  # its session's next request
    pause: float = 0.0  # before that one

    @property
    def token_times(self):
        return [time for time, count in self.steps for _ in range(count)]


def serve(server, requests, deliver, rng, *, streams=None, times=None, duration=math.inf):
    """Sends them on `streams`, or at `times`. Returns those that were sent.

    `deliver` turns a finished request into its reply, whose end frees the stream.
    """
    unsent, sent, due = deque(requests), [], []
    starts = times or [number * 2e-5 for number in range(min(streams, len(requests)))]

    def finish(request):
        request.reply = deliver(request)
        if request.following and not request.reply.error:
            if (time := request.reply.ended + request.pause + 2e-4) < duration:
                send(time, request.following)
        elif streams and unsent and request.reply.ended < duration:
            send(request.reply.ended + 2e-4)

    def send(time, request=None):
        request = request or unsent.popleft()
        request.sent = time
        sent.append(request)
        heapq.heappush(due, (time + server.delay * (not request.fault), len(sent), request))

    for time in starts:
        send(time)
    clock, running, waiting = 0.0, [], deque()
    while due or running or waiting:
        if not running and not waiting:
            clock = max(clock, due[0][0])
        while due and due[0][0] <= clock:
            request = heapq.heappop(due)[2]
            finish(request) if request.fault else waiting.append(request)
        prompt_tokens = 0
        while waiting and len(running) < server.slots:
            running.append(waiting.popleft())
            prompt_tokens += running[-1].prompt
        if not running:
            continue
        step = server.step + server.step_per_request * len(running)
        clock += step * (1 + server.jitter * rng.uniform(-1, 1))
        clock += prompt_tokens * server.prefill_per_token
        for request in running:
            extra = rng.randint(0, server.drafted) if server.drafted and request.made else 0
            count = min(1 + extra, request.wanted - request.made)
            request.steps.append((clock, count))
            request.made += count
            if request.made == request.wanted:
                finish(request)
        running = [request for request in running if request.made < request.wanted]
    return sorted(sent, key=lambda request: request.sent)
