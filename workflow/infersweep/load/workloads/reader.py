"""Reads a dataset's rows in one pass, and says what is wrong with a file that gives none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from infersweep.config.datasets import Columns, Dataset, DatasetFormat
from infersweep.errors import SettingError
from infersweep.load.workloads.agents import AgentTrace
from infersweep.load.workloads.files import read_rows
from infersweep.load.workloads.layouts import TRACES, Fields, is_header, requests_in
from infersweep.load.workloads.rows import Exchange, Row, parts_left_out, text_row
from infersweep.load.workloads.tokenizer import Tokenizer
from infersweep.load.workloads.whole import WholeRequests

_MOST_LISTED = 40
# Words in a column's name that suggest a key of `load.columns`, the likeliest key first.
_HINTS = {
    "time_ms": ("_ms", "milli"),
    "time_s": ("time", "date", "arriv", "created"),
    "session": ("session", "conv", "thread"),
    "output_tokens": ("osl", "out_", "output_", "decode", "gen", "completion_", "max_"),
    "input_tokens": ("isl", "in_", "input_", "prefill", "ctx", "prompt_", "tokens"),
    "reply": ("repl", "answer", "respon", "output"),
    "prompt": ("prompt", "quer", "quest", "text", "input", "message", "content"),
}


@dataclass(frozen=True)
class ReadOptions:
    """The settings that decide how a file is read."""

    columns: Columns | None = None
    is_whole: bool = False
    endpoint: str | None = None  # of whole requests that name none


class DatasetReader:
    """Its attributes are complete once `rows` has ended."""

    def __init__(self, dataset: Dataset, reading: ReadOptions, tokenizer: Tokenizer) -> None:
        self._dataset, self._columns, self._tokenizer = dataset, reading.columns, tokenizer
        named = vars(reading.columns or Columns())
        self._missing = {key: name for key, name in named.items() if name}
        self._whole = None
        if reading.is_whole:
            self._whole = WholeRequests(reading.endpoint, set(self._missing.values()), tokenizer)
        self._found: dict[str, None] = {}  # the columns' names
        self._sessions: dict[object, int] = {}
        self._chats: dict[str, str] = {}  # Bailian's: each request's id, to that of its first
        self.format: DatasetFormat | None = None
        self.rows_read = self._kept = 0
        self.block_tokens: int | None = None
        self.has_local_blocks = False
        self.time_problem: str | None = None  # which matters only to a replay
        self.left_out = Counter[str]()

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each with its session's number, or -1. Raises SettingError."""
        path, columns = self._dataset.path, self._columns
        for value in read_rows(path, lambda cells: is_header(cells, columns)):
            for raw in requests_in(value):
                self.rows_read += 1
                try:
                    session, rows = self._read(raw)
                except ValueError as error:
                    where = f"row {self.rows_read} of {path}"
                    raise SettingError("load.dataset", f"can't read {where}: {error}") from None
                sessions = self._sessions
                number = -1 if session is None else sessions.setdefault(session, len(sessions))
                self._kept += len(rows)
                yield from ((number, row) for row in rows)
        self._check()

    def _read(self, raw: Any) -> tuple[object | None, list[Row]]:
        fields = Fields(raw, self._columns)
        if len(self._found) < _MOST_LISTED:
            self._found |= dict.fromkeys(fields.raw)
        for key in fields.given:
            self._missing.pop(key, None)
        layout = self.format = self.format or self._as_declared(fields.format)
        if (layout == "agent") != (fields.format == "agent") and fields.format:
            raise ValueError("agents' sessions and other rows can't be one dataset; use load.mix")
        if layout == "agent" and not self._whole:
            return object(), self._agent_rows(raw)
        if not (row := self._row(fields, layout)):
            return None, []
        exchange = row.exchanges[0]
        exchange.pause_s = fields.pause_s
        try:
            exchange.time_ms = fields.time_ms(layout)
        except ValueError as error:
            self.time_problem = self.time_problem or f"in row {self.rows_read}, {error}"
        session = fields.session(layout, bool(self._whole))
        return session or (self._first_chat(fields) if layout == "bailian" else None), [row]

    def _row(self, fields: Fields, layout: DatasetFormat | None) -> Row | None:
        if self._whole:
            return self._whole.row(fields)
        if layout is None:
            return None
        stated = fields.output_tokens(layout)
        if layout not in TRACES:
            self.left_out.update(parts_left_out(fields.named))
            return text_row(fields.named, layout != "prompts", stated, self._tokenizer)
        tokens, blocks = fields.input_tokens, fields.blocks
        return (
            Row([Exchange("", tokens, stated)], "", blocks)
            if tokens and blocks is not None
            else None
        )

    def _agent_rows(self, raw: Any) -> list[Row]:
        trace = AgentTrace.of(raw)
        if self.block_tokens not in (None, trace.block_size):
            raise ValueError(f"its block_size differs from the earlier {self.block_tokens}")
        self.block_tokens = trace.block_size
        self.has_local_blocks |= trace.hash_id_scope == "local"
        rows = trace.rows()
        self.rows_read += max(0, len(rows) - 1)
        return rows

    def _first_chat(self, fields: Fields) -> str:
        own, parent = (str(fields.named.get(key)) for key in ("chat_id", "parent_chat_id"))
        first = own if parent in ("-1", "None", "") else self._chats.get(parent, parent)
        return self._chats.setdefault(own, first)

    def _as_declared(self, found: DatasetFormat | None) -> DatasetFormat | None:
        """Only the content counts in an id, so the content alone must decide how it is read."""
        dataset = self._dataset
        is_mooncake = found == "bailian" and dataset.format == "mooncake"  # as it once had to be
        if found and dataset.format not in (None, found) and not (self._columns or is_mooncake):
            raise SettingError(
                "load.dataset",
                f"config/datasets.yaml gives {dataset.name} the format {dataset.format}, but its "
                f"rows are in the format {found}; correct the entry",
            )
        return found

    def _check(self) -> None:
        path = self._dataset.path
        listed = f"Its columns are {', '.join(repr(name[:40]) for name in self._found)}"
        listed = listed if self._found else "It has no row with columns"
        for key, name in self._missing.items():
            raise SettingError(f"load.columns.{key}", f"{path} has no column {name!r}. {listed}")
        if self._kept:
            return
        if self._whole:
            raise SettingError(
                "load.whole_requests",
                f"none of the {self.rows_read} rows in {path} is a request, with `messages`, "
                f"`prompt` or `input`. {listed}; load.columns.prompt names one that holds the body",
            )
        raise SettingError(
            "load.dataset",
            f"none of the {self.rows_read} rows in {path} holds a prompt or a prompt's length. "
            f"{listed}. Say which is which in `load`, as in `columns: {self._suggestion()}`. For "
            "one prompt on each line, end the file's name in .txt",
        )

    def _suggestion(self) -> str:
        guesses: dict[str, str] = {}
        for name in self._found:
            fitting = (
                key for key, words in _HINTS.items() if any(w in name.lower() for w in words)
            )
            guesses.setdefault(next(fitting, ""), name)
        unplaced = guesses.pop("", "NAME")
        if "time_ms" in guesses:
            guesses.pop("time_s", None)
        if not {"prompt", "input_tokens"} & guesses.keys():
            guesses["prompt"] = unplaced
        pairs = (f"{key}: {name[:40]!r}" for key, name in guesses.items())
        return f"{{{', '.join(pairs)}}}"
