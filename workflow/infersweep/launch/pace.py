"""Learns a server's pace from its connections, and says how long a silence may last."""

from collections.abc import Mapping
from dataclasses import dataclass

from infersweep.launch.connections import Traffic

_TIMES_USUAL = 4
_BYTES_PER_TOKEN = 4
_STREAMING_PACKETS = 4  # a reply's headers and its role may come before its prompt is read


@dataclass
class _Exchange:
    """The latest request on a connection."""

    traffic: Traffic
    size: int
    packets_before: int
    is_answered: bool = False


class Pace:
    """`token_s` is the time of a one-token reply, and no token of a prompt takes longer."""

    def __init__(self, token_s: float) -> None:
        self.token_s = token_s
        self.silent_s = 0.0
        self.longest_silence_s = token_s  # of those that the server has ended
        self._exchanges: dict[int, _Exchange] = {}
        self._has_new_request = False  # since the server was last heard
        self._largest_answered = 0
        self._answered = 0

    def begin_load(self) -> None:
        """It may have more requests at once than the server has been seen to take."""
        self.silent_s, self._answered = 0.0, 0

    def note(self, connections: Mapping[int, Traffic], passed_s: float) -> None:
        earlier, self._exchanges = self._exchanges, {}
        heard = asked = False
        for key, traffic in connections.items():
            if not traffic.sent_bytes:
                continue
            exchange = earlier.pop(key, None)
            sent_before = exchange.traffic.sent_bytes if exchange else 0
            if exchange and traffic.sent_bytes == sent_before:
                # A server whose engine hangs still sends each new reply's headers.
                heard |= traffic.packets_heard > max(1, exchange.traffic.packets_heard)
                if traffic.packets_heard - exchange.packets_before >= _STREAMING_PACKETS:
                    self._count_answered(exchange)
                exchange.traffic = traffic
            else:
                heard |= bool(exchange and self._ended(exchange, traffic))
                exchange = _Exchange(traffic, traffic.sent_bytes - sent_before, traffic[1])
                asked = True
            self._exchanges[key] = exchange
        for closed in earlier.values():
            heard |= self._ended(closed, closed.traffic)
        self.silent_s += passed_s
        if heard:
            self.longest_silence_s = max(self.longest_silence_s, self.silent_s)
        if heard or not self._exchanges or (asked and not self._has_new_request):
            self.silent_s, self._has_new_request = 0.0, asked  # until now it may have been idle

    def allowed_silence_s(self, output_tokens: int, streams: bool) -> float:
        """A few times the longest so far, and time for work beyond what it has been seen to do."""
        sizes = [each.size for each in self._exchanges.values() if not each.is_answered]
        usual_s, largest = _TIMES_USUAL * self.longest_silence_s, self._largest_answered
        unproven_bytes = max(0, sum(sizes) - largest * min(self._answered, len(sizes)))
        byte_s = self.token_s / _BYTES_PER_TOKEN
        if sizes and largest:  # attention makes a long prompt slower than in proportion
            byte_s = min(byte_s, usual_s / largest * max(1, max(sizes) / largest))
        may_come_whole = not streams or not self._answered
        return usual_s + unproven_bytes * byte_s + may_come_whole * output_tokens * self.token_s

    def _ended(self, exchange: _Exchange, traffic: Traffic) -> bool:
        if traffic.packets_heard:
            self._count_answered(exchange)
        return bool(traffic.packets_heard)

    def _count_answered(self, exchange: _Exchange) -> None:
        self._answered += not exchange.is_answered
        self._largest_answered = max(self._largest_answered, exchange.size)
        exchange.is_answered = True
