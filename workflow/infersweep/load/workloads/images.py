"""Generated images: PNGs of noise, which no cache has seen and no compression shrinks."""

import base64
import struct
import zlib

import numpy as np

from infersweep.config.load import Images
from infersweep.load.workloads.draws import Draws

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_EIGHT_BIT_RGB = bytes([8, 2, 0, 0, 0])


def drawn_images(images: Images, draws: Draws) -> list[str]:
    """As data URLs."""
    files = (_png(images.width, images.height, draws) for _ in range(images.count))
    return [f"data:image/png;base64,{base64.b64encode(file).decode()}" for file in files]


def _png(width: int, height: int, draws: Draws) -> bytes:
    lines = draws.octets(height * (1 + 3 * width)).reshape(height, -1)
    lines[:, 0] = 0  # each line opens with its filter, which is none
    pixels = zlib.compress(np.ascontiguousarray(lines).data, level=0)
    header = struct.pack(">II", width, height) + _EIGHT_BIT_RGB
    parts = (b"IHDR", header), (b"IDAT", pixels), (b"IEND", b"")
    return b"".join([_SIGNATURE, *(piece for part in parts for piece in _chunk(*part))])


def _chunk(kind: bytes, data: bytes) -> tuple[bytes, ...]:
    checksum = zlib.crc32(data, zlib.crc32(kind))
    return struct.pack(">I", len(data)), kind, data, struct.pack(">I", checksum)
