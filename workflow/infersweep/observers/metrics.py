"""The servers' own `/metrics`, over the window only."""

import re
from collections.abc import Iterable, Mapping
from statistics import fmean

from infersweep.observers.exposition import CounterResetError, Histogram, ScrapeChange
from infersweep.observers.metric_findings import advice_on
from infersweep.observers.observer import Notes, Observer, WatchedLaunch, Window, mean_and_max
from infersweep.observers.sampler import TOO_SHORT, Sampler
from infersweep.observers.scraper import Scraper

Figures = dict[str, float]


class MetricsSource:
    """One process's scrapes, and what they come to."""

    def __init__(self, name: str, url: str, subject: WatchedLaunch, window: Window) -> None:
        self.name = name
        self._is_partial = any(
            handle.process.name == name and handle.process.has_partial_gauges
            for handle in subject.handles
        )
        file = subject.folder / "metrics" / (re.sub(r"[^\w.-]", "_", name) + ".txt.xz")
        self.scraper = scraper = Scraper(url, subject.api_key, file, subject.metric_names)
        self._units = {
            name: gauge.unit
            for names in subject.metric_names
            for name, gauge in names.gauges.items()
        }
        self.sampler = Sampler(
            scraper.read,
            window,
            subject.observe.interval_s,
            read_edge=scraper.read_whole,
            close=scraper.close,
        )
        self.gauges: dict[str, dict[int, float]] = {}  # by name, then tick
        self.counters: Figures | None = None  # None: not known

    @property
    def has_whole_gauges(self) -> bool:
        return bool(self.sampler.within) and not self._is_partial

    def report(self, notes: Notes) -> None:
        if not self.sampler.readings:
            notes.missed("metrics", f"{self.name}: {self.sampler.error}")
            return
        if self.scraper.file_error:
            notes.missed("metrics", f"{self.name}: scrapes not kept ({self.scraper.file_error})")
        else:
            notes.file(f"/metrics of {self.name}", self.scraper.file)
        if not self.scraper.recognised:
            notes.missed("metrics", f"{self.name}: none of its metrics is a known engine's")
            return
        figures = self._read_gauges(notes)
        stages = self._read_change(notes)
        figures |= (self.counters or {}) | rates(self.counters or {})
        figures |= {"samples": len(self.sampler.within), "failed_scrapes": self.sampler.failures}
        notes.detail("metrics", self.name, figures)
        for stage, quantiles in stages.items():
            notes.detail("stages", f"{self.name}: {stage}", quantiles)
        for message in advice_on(self.name, figures, stages):
            notes.advise(message)

    def _read_gauges(self, notes: Notes) -> Figures:
        within = self.sampler.within
        if self._is_partial:
            notes.missed("metrics", f"{self.name}: no gauges, since they leave out its other nodes")
            return {}
        if not within:
            why = f"{self.name}: {self.sampler.error}" if self.sampler.failures else TOO_SHORT
            notes.missed("metrics", f"no gauge was sampled: {why}")
        for tick, reading in within.items():
            for name, value in reading.value.gauges.items():
                self.gauges.setdefault(name, {})[tick] = value
        # An engine may have this gauge, at 0, even when it doesn't speculate.
        if not any(self.gauges.get("batch_acceptance_rate", {}).values()):
            self.gauges.pop("batch_acceptance_rate", None)
        figures: Figures = {}
        for name, values in self.gauges.items():
            points = [(within[tick].t_s, value) for tick, value in values.items()]
            notes.plot(name, self.name, self._units[name], points)
            figures |= mean_and_max(name, list(values.values()))
        return figures

    def _read_change(self, notes: Notes) -> dict[str, Figures]:
        first, last = self.sampler.first, self.sampler.last
        if not (first and last and first.value.whole and last.value.whole):
            why = self.sampler.error if self.sampler.failures else "the load broke off"
            notes.missed("metrics", f"{self.name}: no counters, for want of a scrape ({why})")
            return {}
        change = ScrapeChange(first.value.whole, last.value.whole)
        counters: Figures = {}
        stages: dict[str, Figures] = {}
        try:
            for names in self.scraper.recognised:
                counters |= dict.fromkeys(names.absent_until_raised, 0)
                for name, metric in names.counters.items():
                    if (rise := change.rise(metric)) is not None:
                        counters[name] = rise
                for name, metric in names.stages.items():
                    by = "stage" if name == "{stage}" else ""
                    for label, histogram in change.histograms(metric, by).items():
                        stages[label or name] = _in_ms(histogram, metric)
        except CounterResetError as error:
            notes.missed("metrics", f"{self.name}: no counters, since it restarted ({error})")
            return {}
        self.counters = counters
        return stages


class MetricsObserver(Observer):
    def __init__(self, subject: WatchedLaunch, window: Window) -> None:
        super().__init__(subject, window)
        self._sources = [
            MetricsSource(name, url, subject, window) for name, url in subject.metrics_urls.items()
        ]

    def wait_until_ready(self) -> None:
        for source in self._sources:
            source.sampler.wait_until_ready()

    def stop(self) -> None:
        for source in self._sources:
            source.sampler.join()

    def report(self, notes: Notes) -> None:
        if not self._sources:
            notes.missed("metrics", "no process of this launch serves /metrics")
            return
        for source in self._sources:
            source.report(notes)
        # A figure for the whole server needs every worker's part.
        roles = {handle.process.name: handle.process.role for handle in self.subject.handles}
        scraped = {roles.get(source.name) for source in self._sources}
        if silent := sorted(role for role in set(roles.values()) - scraped if role != "router"):
            notes.missed("metrics", f"the {' and '.join(silent)} workers serve no /metrics")
            return
        workers = [source for source in self._sources if roles.get(source.name) != "router"]
        if all(worker.has_whole_gauges for worker in workers):
            notes.headline(**_whole_gauges(self._sources))
        if all(worker.counters is not None for worker in workers):
            totals = _sums(source.counters or {} for source in self._sources)
            notes.headline(**rates(totals), kv_transfers=totals.get("kv_transfers"))


def rates(counters: Mapping[str, float]) -> Figures:
    """The ratios of counters. One whose divisor didn't rise is unknown, not 0."""
    ratios = [
        ("prefix_cache_hit_rate", "prefix_cache_hits", "prefix_cache_queries"),
        ("speculation_acceptance_rate", "accepted_tokens", "draft_tokens"),
    ]
    if counters.get("frontend_cache_reports"):  # first, so that the workers' own figure wins
        ratios.insert(
            0, ("prefix_cache_hit_rate", "frontend_cached_tokens", "frontend_prompt_tokens")
        )
    return {
        name: counters[part] / counters[whole]
        for name, part, whole in ratios
        if part in counters and counters.get(whole)
    }


def _whole_gauges(sources: list[MetricsSource]) -> Figures:
    def having(name: str) -> list[dict[int, float]]:
        return [source.gauges[name] for source in sources if name in source.gauges]

    figures: Figures = {}
    if queues := having("queue_length") or having("frontend_queue"):
        ticks = set(queues[0]).intersection(*queues)
        totals = [sum(queue[tick] for queue in queues) for tick in ticks]
        figures |= mean_and_max("queue_length", totals)
    if caches := having("kv_cache_use"):
        figures["kv_cache_use_mean"] = fmean(fmean(cache.values()) for cache in caches)
        figures["kv_cache_use_max"] = max(max(cache.values()) for cache in caches)
    if batches := having("batch_acceptance_rate"):
        figures["speculation_acceptance_rate"] = fmean(fmean(rate.values()) for rate in batches)
    return figures


def _sums(parts: Iterable[Figures]) -> Figures:
    totals: Figures = {}
    for part in parts:
        for name, value in part.items():
            totals[name] = totals.get(name, 0) + value
    return totals


def _in_ms(histogram: Histogram, metric: str) -> Figures:
    scale = 1 if metric.endswith("_ms") else 1000
    figures = {"count": histogram.count, "mean_ms": histogram.total / histogram.count * scale}
    lowest = min(histogram.buckets)
    for percent in (50, 90, 95, 99):
        if (quantile := histogram.quantile(percent / 100)) is None:
            continue
        if quantile <= lowest:  # which may be any number of times too high
            figures[f"p{percent}_under_ms"] = lowest * scale
        else:
            figures[f"p{percent}_ms"] = quantile * scale
    return figures
