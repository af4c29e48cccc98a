"""Fetches one process's `/metrics`, and keeps every scrape in a compressed file."""

import lzma
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from infersweep.launch.metric_names import Gauge, MetricNames
from infersweep.observers.exposition import Scrape
from infersweep.secrecy import REDACTED

if TYPE_CHECKING:
    from urllib.request import OpenerDirector

_TIMEOUT_S = 10
_LARGEST_BYTES = 32 << 20


class ScrapeError(Exception):
    pass


@dataclass(frozen=True)
class GaugeReading:
    gauges: dict[str, float]
    whole: Scrape | None = None  # kept only at the window's edges


class Scraper:
    def __init__(
        self, url: str, api_key: str | None, file: Path, known: Sequence[MetricNames]
    ) -> None:
        self.url = url
        self.file = file
        self.recognised: list[MetricNames] = []  # in the last scrape; a later one outranks
        self._known = sorted(known, key=lambda names: not names.relays)
        self.file_error: str | None = None
        self._api_key = api_key
        self._archive: lzma.LZMAFile | None = None
        self._refusal: ScrapeError | None = None

    def read(self) -> GaugeReading:
        return GaugeReading(self._gauges(self._scrape()))

    def read_whole(self) -> GaugeReading:
        scrape = self._scrape()
        return GaugeReading(self._gauges(scrape), scrape)

    def close(self) -> None:
        if self._archive:
            try:
                self._archive.close()
            except OSError as error:
                self.file_error = str(error)

    def _scrape(self) -> Scrape:
        body = self._fetch()
        self._keep(body)
        text = body.decode(errors="replace")
        self.recognised = [names for names in self._known if names.prefix in text]
        return Scrape(text)

    def _gauges(self, scrape: Scrape) -> dict[str, float]:
        return {
            name: (fmean if gauge.unit == "share" else sum)(values.values()) * gauge.scale
            for names in self.recognised
            for name, gauge in names.gauges.items()
            if (values := _series(scrape, gauge))
        }

    def _fetch(self) -> bytes:
        from urllib.error import HTTPError
        from urllib.request import Request

        if self._refusal:  # asking again would only fill the server's log
            raise self._refusal
        request = Request(self.url, headers={"Accept": "text/plain"})
        if self._api_key:
            request.add_unredirected_header("Authorization", f"Bearer {self._api_key}")
        try:
            with _direct_opener().open(request, timeout=_TIMEOUT_S) as reply:
                body: bytes = reply.read(_LARGEST_BYTES)
                if reply.length or reply.read(1):
                    raise ScrapeError("its answer was cut short, or too large")
        except HTTPError as error:
            with suppress(OSError):
                error.close()
            refusal = ScrapeError(f"{self.url} answered {error.code}")
            if error.code in (401, 403, 404, 405, 501):
                self._refusal = refusal
            raise refusal from None
        except OSError as error:
            raise ScrapeError(f"{self.url}: {getattr(error, 'reason', error)}") from None
        return body

    def _keep(self, body: bytes) -> None:
        if self.file_error:
            return
        if self._api_key and len(self._api_key) >= 6:
            body = body.replace(self._api_key.encode(), REDACTED.encode())
        try:
            if not self._archive:
                self.file.parent.mkdir(parents=True, exist_ok=True)
                # Unlike gzip, xz looks back far enough to see that scrapes repeat each other.
                self._archive = lzma.LZMAFile(self.file, "w", preset=0)  # noqa: SIM115
            self._archive.write(b"# scraped at %.3f\n%b\n" % (time.time(), body))
        except OSError as error:
            self.file_error = str(error)


def _series(scrape: Scrape, gauge: Gauge) -> dict[str, float]:
    if gauge.summed_over:
        return scrape.largest_by(gauge.metric, gauge.summed_over)
    return scrape.values(gauge.metric)


@cache
def _direct_opener() -> "OpenerDirector":
    from urllib.request import ProxyHandler, build_opener

    return build_opener(ProxyHandler({}))
