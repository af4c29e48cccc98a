import json
import lzma
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.sim import running_sim
from support.watching import http_server, series, started, wait_for, watch

FIXTURES = Path(__file__).parents[1] / "fixtures" / "metrics"


@dataclass
class Page:
    """A `/metrics` before the window, and from then on. A number is a status."""

    before: str | int
    after: str | int
    asked: int = 0
    authorization: str | None = None

    def __call__(self, request):
        page = self.after if self.asked else self.before
        self.authorization = request.headers["Authorization"]
        self.asked += 1
        request.reply(page) if isinstance(page, int) else request.reply(200, page.encode())


@contextmanager
def serving(pages):
    with ExitStack() as stack:
        yield {name: stack.enter_context(http_server(page)) for name, page in pages.items()}


def observe(folder, pages, *, interval_s=0.02, **more):
    with serving(pages) as urls:
        settings = {"metrics": True, "interval_s": interval_s}
        watching = watch(folder, settings, metrics_urls=urls, **more)
        with watching.window():
            sampled = [page for page in pages.values() if page.before != 404 and interval_s < 1]
            wait_for(lambda: all(page.asked >= 12 for page in sampled))
        return watching.finish()


def vllm(**values):
    return "".join(f'vllm:{name}{{engine="0"}} {value}\n' for name, value in values.items())


def test_what_came_before_the_window_does_not_count(tmp_path):
    before = vllm(prefix_cache_queries_total=1000, prefix_cache_hits_total=900)
    after = vllm(prefix_cache_queries_total=1400, prefix_cache_hits_total=1000)
    page = Page(before + vllm(num_requests_waiting=70), after + vllm(num_requests_waiting=3))
    seen, _ = observe(tmp_path, {"server": page})
    assert seen.headline == {
        "prefix_cache_hit_rate": 0.25,
        "queue_length_mean": 3,
        "queue_length_max": 3,
    }
    plot = series(tmp_path)["queue_length", "server"]
    assert (plot["unit"], set(plot["values"])) == ("requests", {3})
    assert plot["t_s"] == sorted(plot["t_s"])


def test_real_vllm_gives_acceptance_a_true_zero_hit_rate_and_its_own_ttft(tmp_path):
    seen, findings = observe(tmp_path, {"server": Page("", (FIXTURES / "vllm.txt").read_text())})
    assert seen.headline["speculation_acceptance_rate"] == 1
    assert seen.headline["prefix_cache_hit_rate"] == 0
    assert "kv_transfers" not in seen.headline
    assert seen.details["metrics"]["server"]["draft_tokens"] == 18
    ttft = seen.details["stages"]["server: ttft"]
    assert (ttft["count"], round(ttft["mean_ms"]), ttft["p50_ms"]) == (1, 5961, 6250)
    assert (findings, seen.not_captured) == ([], {})


def test_rates_are_missing_when_nothing_was_asked_of_the_server(tmp_path):
    text = (FIXTURES / "vllm.txt").read_text()
    seen, _ = observe(tmp_path, {"server": Page(text, text)})
    assert not {"prefix_cache_hit_rate", "speculation_acceptance_rate"} & seen.headline.keys()
    assert "stages" not in seen.details


def test_real_llamacpp_has_a_queue_but_no_cache_figures(tmp_path):
    page = Page("", (FIXTURES / "llamacpp.txt").read_text())
    seen, _ = observe(tmp_path, {"server": page})
    assert seen.headline == {"queue_length_mean": 0, "queue_length_max": 0}
    assert seen.details["metrics"]["server"]["output_tokens"] == 90


def test_real_dynamo_gives_stage_quantiles_and_runtime_gauges(tmp_path):
    seen, _ = observe(tmp_path, {"router": Page("", (FIXTURES / "dynamo.txt").read_text())})
    stages, figures = seen.details["stages"], seen.details["metrics"]["router"]
    assert {"router: route", "router: transport_roundtrip", "router: request_plane_queue"} < {
        *stages
    }
    # Of 10, three took up to 10 ms and seven from 10 to 50 ms.
    assert stages["router: preprocess"]["p50_ms"] == pytest.approx(10 + 40 * 2 / 7)
    assert stages["router: preprocess"]["mean_ms"] == pytest.approx(14.1655, abs=1e-3)
    # All but one of 76 fell in the lowest bucket, which says little about them.
    assert stages["router: route"]["p90_under_ms"] == 0.1
    assert "p90_ms" not in stages["router: route"]
    assert (figures["runtime_busy_mean"], figures["runtime_tasks_max"]) == (0.053, 28)
    assert seen.headline["prefix_cache_hit_rate"] == pytest.approx(128 / 8785, abs=1e-6)


@pytest.mark.parametrize("gauge", ["vllm:kv_cache_usage_perc", "sglang:token_usage"])
def test_an_engines_own_figure_outranks_that_of_the_dynamo_worker_round_it(tmp_path, gauge):
    text = f"{gauge} 0.25\ndynamo_component_gpu_cache_usage_percent 0.75\n"
    seen, _ = observe(tmp_path, {"server": Page("", text)})
    assert seen.headline["kv_cache_use_max"] == 0.25


@pytest.mark.parametrize(
    ("accept_rate", "more"), [(0, {}), (0.6, {"speculation_acceptance_rate": 0.6})]
)
def test_sglang_without_hits_has_a_hit_rate_of_zero(tmp_path, accept_rate, more):
    text = (
        'sglang:prompt_tokens_total{model_name="m"} 50\nsglang:token_usage{model_name="m"} 0.28\n'
        f'sglang:spec_accept_rate{{model_name="m"}} {accept_rate}\n'
    )
    seen, _ = observe(tmp_path, {"server": Page("", text)})
    cache = {"prefix_cache_hit_rate": 0, "kv_cache_use_mean": 0.28, "kv_cache_use_max": 0.28}
    assert seen.headline == cache | more


def test_tensorrt_llm_is_read_across_its_ranks(tmp_path):
    text = (
        'trtllm_num_requests_waiting{dp_rank="0"} 1\ntrtllm_num_requests_waiting{dp_rank="1"} 2\n'
        'trtllm_kv_cache_utilization{dp_rank="0"} 0.2\n'
        'trtllm_kv_cache_utilization{dp_rank="1"} 0.4\n'
        "trtllm_spec_decode_num_draft_tokens_total 10\n"
        "trtllm_spec_decode_num_accepted_tokens_total 7\n"
    )
    headline = observe(tmp_path, {"server": Page("", text)})[0].headline
    assert (headline["queue_length_max"], headline["kv_cache_use_mean"]) == (3, 0.3)
    assert headline["speculation_acceptance_rate"] == 0.7


def test_workers_are_pooled_and_a_router_without_metrics_is_asked_once(tmp_path):
    prefill = vllm(prefix_cache_queries_total=100, prefix_cache_hits_total=0)
    decode = vllm(prefix_cache_queries_total=300, prefix_cache_hits_total=100)
    pages = {
        "prefill-0": Page("", prefill + vllm(num_requests_waiting=2, kv_cache_usage_perc=0.1)),
        "decode-0": Page(
            vllm(nixl_xfer_time_seconds_count=1),
            decode + vllm(nixl_xfer_time_seconds_count=9, kv_cache_usage_perc=0.5),
        ),
        "router": Page(404, 404),
    }
    seen, _ = observe(tmp_path, pages, handles=[started("router", role="router")])
    assert seen.headline == {
        "queue_length_mean": 2,
        "queue_length_max": 2,
        "kv_cache_use_mean": 0.3,
        "kv_cache_use_max": 0.5,
        "prefix_cache_hit_rate": 0.25,
        "kv_transfers": 8,
    }
    assert seen.not_captured["metrics"].startswith("router: http://127.0.0.1")
    assert pages["router"].asked == 1


def test_the_queues_of_workers_add_up(tmp_path):
    pages = {f"w{n}": Page("", vllm(num_requests_waiting=n)) for n in (2, 5)}
    assert observe(tmp_path, pages)[0].headline["queue_length_mean"] == 7


def test_a_role_that_serves_no_metrics_leaves_no_figure_for_the_whole_server(tmp_path):
    handles = [started("decode-0", role="decode"), started("prefill-0", role="prefill")]
    pages = {"decode-0": Page("", vllm(num_requests_waiting=1))}
    seen, _ = observe(tmp_path, pages, handles=handles)
    assert (seen.headline, seen.details["metrics"]["decode-0"]["queue_length_max"]) == ({}, 1)
    assert seen.not_captured == {"metrics": "the prefill workers serve no /metrics"}


def test_a_silent_worker_leaves_no_figure_for_the_whole_server(tmp_path):
    text = vllm(num_requests_waiting=1, nixl_xfer_time_seconds_count=4)
    seen, _ = observe(tmp_path, {"decode-0": Page("", text), "decode-1": Page(500, 500)})
    assert seen.headline == {}
    assert seen.details["metrics"]["decode-0"]["kv_transfers"] == 4
    assert "decode-1" in seen.not_captured["metrics"]


@pytest.mark.parametrize(
    ("before", "why"), [(503, "want of a scrape"), (vllm(prefix_cache_hits_total=90), "restarted")]
)
def test_counters_need_a_true_starting_value(tmp_path, before, why):
    after = vllm(prefix_cache_queries_total=20, prefix_cache_hits_total=10, num_requests_waiting=0)
    seen, _ = observe(tmp_path, {"server": Page(before, after)})
    assert seen.headline == {"queue_length_mean": 0, "queue_length_max": 0}
    assert why in seen.not_captured["metrics"]


def test_an_idle_server_at_the_edges_of_a_short_window_is_no_empty_queue(tmp_path):
    text = vllm(num_requests_waiting=0)
    seen, _ = observe(tmp_path, {"server": Page(text, text)}, interval_s=3600)
    assert seen.headline == {}
    assert "observe.interval_s" in seen.not_captured["metrics"]


@pytest.mark.parametrize("text", ['[{"iter": 1}]', "vllm:num_requests_waiting many\n"])
def test_a_page_that_is_not_understood_is_reported(tmp_path, text):
    seen, _ = observe(tmp_path, {"server": Page(text, text)})
    assert (seen.headline, list(seen.not_captured)) == ({}, ["metrics"])


def test_figures_above_their_thresholds_give_advice_only(tmp_path):
    text = vllm(kv_cache_usage_perc=0.99, num_preemptions_total=3, num_requests_waiting=9)
    _, findings = observe(tmp_path, {"decode-0": Page("", text + vllm(num_requests_running=4))})
    assert {finding.code for finding in findings} == {"observation"}
    starts = ["its KV cache was 99% full", "requests were preempted 3", "on average 9 requests"]
    for finding, start in zip(findings, starts, strict=True):
        assert finding.message.startswith(f"decode-0: {start}")


def test_scrapes_are_kept_without_the_key_and_no_proxy_is_used(tmp_path, monkeypatch):
    proxy = Page(502, 502)
    page = Page("", vllm(num_requests_waiting=1) + 'config_info{key="sk-dummy-key"} 1\n')
    with http_server(proxy) as proxy_url:
        monkeypatch.setenv("http_proxy", proxy_url)
        monkeypatch.setenv("no_proxy", "")
        seen, _ = observe(tmp_path, {"server": page}, api_key="sk-dummy-key")
    kept = lzma.decompress((tmp_path / seen.files["/metrics of server"]).read_bytes()).decode()
    assert (proxy.asked, page.authorization) == (0, "Bearer sk-dummy-key")
    assert kept.count("# scraped at") == page.asked
    assert "config_info" in kept
    assert "sk-dummy-key" not in kept


def test_the_simulated_server_shows_a_repeated_prompt_as_cache_hits(tmp_path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(url):
        body = {"model": "sim", "prompt": list(range(512)), "max_tokens": 2}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(
            f"{url}/v1/completions", json.dumps(body).encode(), headers
        )
        direct.open(request, timeout=120).read()

    rates = []
    with running_sim() as url:
        for _ in range(2):
            watching = watch(tmp_path, {"metrics": True}, metrics_urls={"sim": f"{url}/metrics"})
            with watching.window():
                complete(url)
            rates.append(watching.finish()[0].headline["prefix_cache_hit_rate"])
    assert rates[0] == 0
    assert rates[1] > 0.9


def test_sglangs_pipeline_stages_count_one_queue_and_its_stale_gauge_is_left_out(tmp_path):
    text = 'sglang:num_running_reqs{dp_rank="0"} 0\n' + "".join(
        f'sglang:num_queue_reqs{{dp_rank="{rank}",pp_rank="{stage}"}} {waiting}\n'
        for rank, waiting in enumerate([3, 4])
        for stage in (0, 1)
    )
    seen, _ = observe(tmp_path, {"server": Page("", text)})
    assert seen.headline["queue_length_max"] == 7
    assert "running_max" not in seen.details["metrics"]["server"]


def test_gauges_that_leave_out_other_nodes_are_left_out(tmp_path):
    pages, handles = (
        {"server": Page("", "sglang:num_queue_reqs 3\n")},
        [started(has_partial_gauges=True)],
    )
    seen, _ = observe(tmp_path, pages, handles=handles)
    assert "queue_length_max" not in seen.headline
    assert "its other nodes" in seen.not_captured["metrics"]
