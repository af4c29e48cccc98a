"""Draws counted stacks as a flame graph: one SVG with no script and nothing to fetch."""

import html
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

Stacks = Counter[tuple[str, ...]]  # root first

_WIDTH, _ROW, _TOP, _LETTER = 1200, 16, 28, 7
_NARROWEST = 0.3


@dataclass
class _Frame:
    name: str
    samples: int = 0
    callees: dict[str, "_Frame"] = field(default_factory=dict)


def draw(stacks: Stacks, title: str) -> str:
    root = _Frame("all", stacks.total())
    for stack, samples in stacks.items():
        frame = root
        for name in stack:
            frame = frame.callees.setdefault(name, _Frame(name))
            frame.samples += samples
    placed = list(_lay_out(root))
    height = _TOP + _ROW * (1 + max(depth for _, _, depth in placed))
    boxes = (_box(frame, x, height - _ROW * (depth + 1), root) for frame, x, depth in placed)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
            'font-family="monospace" font-size="11">',
            f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
            f'<text x="4" y="18" font-size="14">{_text(title)}: {root.samples} samples</text>',
            *boxes,
            "</svg>\n",
        ]
    )


def _lay_out(root: _Frame) -> Iterator[tuple[_Frame, float, int]]:
    waiting = [(root, 0.0, 0)]
    while waiting:
        frame, x, depth = waiting.pop()
        yield frame, x, depth
        for _, callee in sorted(frame.callees.items()):
            width = _WIDTH * callee.samples / root.samples
            if width >= _NARROWEST:
                waiting.append((callee, x, depth + 1))
            x += width


def _box(frame: _Frame, x: float, y: int, root: _Frame) -> str:
    share = frame.samples / root.samples
    width = _WIDTH * share
    room = int((width - 4) / _LETTER)
    label = frame.name if len(frame.name) <= room else f"{frame.name[: room - 1]}…"
    hue = 10 + zlib.crc32(frame.name.encode(errors="replace")) % 45
    return (
        f"<g><title>{_text(frame.name)}: {frame.samples} samples, {share:.1%}</title>"
        f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{_ROW - 1}" '
        f'fill="hsl({hue},90%,68%)"/>'
        + (f'<text x="{x + 2:.1f}" y="{y + 11}">{_text(label)}</text>' if room >= 3 else "")
        + "</g>"
    )


def _text(text: str) -> str:
    return html.escape("".join(letter if letter.isprintable() else "?" for letter in text))
