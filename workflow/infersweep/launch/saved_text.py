"""Reads a user's text file, however it was saved."""

import codecs


def plain_text(content: bytes) -> str:
    """The text without a byte order mark, and with each line ended by a newline."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return "".join(f"{line}\n" for line in text.splitlines())
