import math
from collections import defaultdict
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from infersweep.observers.exposition import CounterResetError, Histogram, Scrape, ScrapeChange

FIXTURES = Path(__file__).parents[1] / "fixtures" / "metrics"


@pytest.mark.parametrize("engine", ["vllm", "dynamo", "llamacpp"])
def test_real_scrapes_read_as_prometheus_reads_them(engine):
    lines = (FIXTURES / f"{engine}.txt").read_text().splitlines(keepends=True)
    untyped = "".join(line for line in lines if not line.startswith("#"))
    expected = defaultdict(list)
    for family in text_string_to_metric_families(untyped):
        for sample in family.samples:
            expected[sample.name].append(sample.value)
    scrape = Scrape("".join(lines))
    assert len(expected) > 10
    assert {name: list(scrape.values(name).values()) for name in expected} == expected


def test_odd_labels_timestamps_and_longer_names_do_not_mislead():
    scrape = Scrape(
        'waiting{model="a} 7 \\"b\\\\"} 2 1700000000000\r\n'
        'waiting_by_reason{reason="x"} 50\n# HELP waiting 99\nwaiting{model="c"} NaN\n'
        'waiting{model="d"} 3e0'
    )
    assert list(scrape.values("waiting").values()) == [2, 3]
    assert scrape.values("wait") == {}


def test_a_counter_that_appears_rose_from_zero_and_an_absent_one_is_unknown():
    change = ScrapeChange(Scrape('hits{a="1"} 5'), Scrape('hits{a="1"} 7\nhits{a="2"} 4'))
    assert change.rise("hits") == 6
    assert change.rise("misses") is None


def test_a_counter_that_fell_is_no_rise():
    with pytest.raises(CounterResetError):
        ScrapeChange(Scrape("hits 5"), Scrape("hits 2")).rise("hits")


def test_quantiles_are_linear_in_their_bucket_and_unknown_beyond_the_last():
    histogram = Histogram({1: 0, 2: 40, 4: 80, math.inf: 100}, total=0)
    assert histogram.quantile(0.2) == 1.5
    assert histogram.quantile(0.5) == 2.5
    assert histogram.quantile(0.9) is None
