"""Picks the rows of a dataset that a load can use, and puts them in order, session by session."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from infersweep.config.load import Load
from infersweep.errors import SettingError
from infersweep.load.apis import APIS
from infersweep.load.workloads.prepared import PreparedDataset
from infersweep.load.workloads.rows import Row

Numbers = NDArray[np.intp]


class Selection:
    """A row that is in no session counts as a session by itself. Raises SettingError.

    `added` is how many more tokens a prompt has than its row.
    """

    def __init__(self, load: Load, dataset: PreparedDataset, added: int) -> None:
        self._dataset, self._name = dataset, getattr(load.dataset, "name", "")
        rows = np.flatnonzero(self._usable(load, added))
        times, sessions = dataset.times_ms[rows], dataset.sessions[rows]
        # A session stands where its first row does.
        keys = np.where(sessions < 0, -1 - rows, sessions)
        _, firsts, among = np.unique(keys, return_index=True, return_inverse=True)
        self.has_sessions = len(firsts) < len(rows)
        within = times if self.has_sessions and not np.isnan(times).any() else rows
        order = np.lexsort((within, firsts[among]))
        self.rows: Numbers = rows[order]
        self._edges: Numbers = np.append(
            np.flatnonzero(np.diff(among[order], prepend=-1)), len(rows)
        )
        self.began_ms = dataset.times_ms[self.rows[self._edges[:-1]]]
        self.order: Numbers = np.arange(len(firsts))  # in which to send the sessions
        if load.replay:
            self._check_times(load)
            self.began_ms = np.nan_to_num(self.began_ms)
            self.order = np.argsort(self.began_ms, kind="stable")

    @property
    def lengths(self) -> Numbers:
        """Of the sessions, in requests."""
        return np.diff(self._edges).take(self.order)

    @property
    def first_rows(self) -> Numbers:
        return self.rows[self._edges[self.order]]

    def sessions(self, order: Numbers) -> Iterator[list[Row]]:
        for number in order:
            rows = self.rows[self._edges[number] : self._edges[number + 1]]
            yield [self._dataset.row(row) for row in rows]

    def _usable(self, load: Load, added: int) -> NDArray[np.bool_]:
        dataset, name = self._dataset, self._name
        needs_length = APIS[load.endpoint].generates and not load.whole_requests
        usable: NDArray[np.bool_] = (dataset.output_tokens > 0) | (
            load.output_tokens is not None or not needs_length
        )
        if not usable.any():
            raise SettingError(
                "load.output_tokens",
                f"no row of {name} has a reply or an output length, so set this, or name the "
                "column in load.columns",
            )
        if not load.max_context_tokens:
            return usable
        output = load.output_tokens.max if load.output_tokens else dataset.output_tokens
        whole = dataset.input_tokens + output + added
        if (shortest := int(whole[usable].min())) > load.max_context_tokens:
            raise SettingError(
                "load.max_context_tokens", f"no row of {name} fits; the shortest has {shortest}"
            )
        usable &= whole <= load.max_context_tokens
        if dataset.format == "agent":  # its requests wait for each other, so it ends at a gap
            gaps = np.cumsum(~usable)
            starts = np.searchsorted(dataset.sessions, dataset.sessions)
            usable = gaps == (gaps - ~usable)[starts]
        if not usable.any():
            raise SettingError("load.max_context_tokens", f"no session of {name} begins so short")
        return usable

    def _check_times(self, load: Load) -> None:
        name, unknown = self._name, np.isnan(self.began_ms)
        if problem := self._dataset.contents.time_problem:
            raise SettingError("load.replay", f"can't read the times of {name}: {problem}")
        # Sessions that have only their pauses all begin at once.
        if unknown.any() and not (self.has_sessions and unknown.all()):
            raise SettingError(
                "load.replay",
                f"needs a trace, and {'' if unknown.all() else 'some '}rows of {name} have no "
                "`timestamp`; load.columns can name another column, as `time_s` or `time_ms`",
            )
        if (load.request_count or 0) > len(self.rows):
            count = len(self.rows)
            raise SettingError("load.requests", f"{name} has only {count} requests to replay")
