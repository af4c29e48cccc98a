import subprocess
import sys

import pytest

from infersweep.audit.judge import judge_stored
from infersweep.audit.limits import Limits
from infersweep.config.judging import Slo
from infersweep.model.measurement import Requests
from support.records import point_record, write_requests

QUICK, SLOW = (100, 10), (900, 10)


def judgement(folder, rows, **limits):
    write_requests(folder, rows)
    record = point_record(throughput=800, load={"concurrency": None})  # it lasted 10 s
    return judge_stored(record, folder, Limits(slo=Slo(**limits)))


def judged(folder, rows, **limits):
    return judgement(folder, rows, **limits).slo


def meets_slo(record, folder, slo):
    return judge_stored(record, folder, Limits(slo=slo)).slo.met


def test_the_samples_decide_and_not_the_stored_percentiles(tmp_path):
    rows = [QUICK] * 8 + [SLOW] * 2
    assert judged(tmp_path, rows, ttft_ms={"p50": 200}).met
    assert judged(tmp_path, rows, ttft_ms={"p90": 200}).problems == (
        "ttft_ms p90 is 900, above 200",
    )


def test_goodput_counts_requests_within_every_limit(tmp_path):
    rows = [QUICK] * 6 + [SLOW, (100, 50), None, QUICK]
    values = judgement(tmp_path, rows, ttft_ms={"p50": 200}, tpot_ms={"p50": 20}).values
    assert values == pytest.approx(
        {"slo_attainment": 0.7, "goodput_requests_per_s": 0.7, "goodput_tokens_per_s": 7.7}
    )


def test_failed_requests_count_as_endlessly_slow(tmp_path):
    rows = [QUICK] * 95 + [None] * 5
    assert judged(tmp_path, rows, e2e_ms={"p90": 1000}).met
    assert not judged(tmp_path, rows, e2e_ms={"p99": 1000}).met
    assert not judged(tmp_path, rows, e2e_ms={"mean": 1e9}).met


def test_a_wait_in_the_client_counts_under_a_rate(tmp_path):
    late = {"scheduled_s": 0.0, "sent_s": 1.0, "first_token_s": 1.1, "last_token_s": 1.2}
    assert judged(tmp_path, [late], ttft_ms={"max": 500}).problems == (
        "ttft_ms max is 1100, above 500",
    )


def test_a_limit_on_what_was_not_measured_is_unknown(tmp_path):
    whole = {"sent_s": 0.0, "last_token_s": 0.2, "output_tokens": 5}
    unstreamed = judgement(tmp_path, [whole], ttft_ms={"p99": 500})
    assert (unstreamed.slo.met, unstreamed.values) == (None, {})
    assert judged(tmp_path, [whole], e2e_ms={"p99": 500}).met


def test_a_reply_without_text_is_waited_for_until_its_end(tmp_path):
    textless = {"sent_s": 0.0, "ended_s": 3.0, "output_tokens": 11}
    got = judgement(tmp_path, [QUICK, textless], ttft_ms={"max": 500})
    assert got.slo.problems == ("ttft_ms max is 3000, above 500",)
    assert got.values["slo_attainment"] == 0.5


def test_samples_without_times_leave_it_to_the_stored_percentiles(tmp_path):
    untimed = [{"sent_s": 0.0, "output_tokens": 5}]
    assert judged(tmp_path, untimed, e2e_ms={"p50": 1100}).met
    assert not judged(tmp_path, untimed, e2e_ms={"p50": 1000}).met


def test_an_invalid_point_never_meets_it_but_advice_does_no_harm(tmp_path):
    write_requests(tmp_path, [QUICK] * 8)
    slo = Slo(ttft_ms={"p99": 500})
    assert meets_slo(point_record(findings=["busy_gpu"]), tmp_path, slo) is None
    assert meets_slo(point_record(findings=["few_samples"]), tmp_path, slo)


def test_without_samples_the_stored_percentiles_decide(tmp_path):
    assert meets_slo(point_record(ttft=50), tmp_path, Slo(ttft_ms={"p50": 60}))
    assert not meets_slo(point_record(ttft=70), tmp_path, Slo(ttft_ms={"p50": 60}))
    lossy = point_record(ttft=50, requests=Requests(attempted=200, succeeded=199, failed=1))
    assert meets_slo(lossy, tmp_path, Slo(ttft_ms={"p50": 60})) is None


def test_judging_beside_a_server_imports_nothing_heavy(tmp_path):
    write_requests(tmp_path, [QUICK])
    program = """
import sys, pathlib
import infersweep.analysis.gates, infersweep.store.gather
assert not {"numpy", "pyarrow", "pandas", "scipy"} & sys.modules.keys()
import infersweep.audit.judge
from infersweep.model.samples import Samples
assert Samples.read(pathlib.Path(sys.argv[1]))
assert not {"pandas", "scipy"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == 0


def test_a_figure_that_equals_its_limit_meets_it(tmp_path):
    rows = [(250, 10)] * 4  # exact in binary
    got = judgement(tmp_path, rows, ttft_ms={"max": 250}, output_tokens_per_s=800)
    assert (got.slo.met, got.values["slo_attainment"]) == (True, 1)
    assert not judged(tmp_path, rows, ttft_ms={"max": 249.9}).met
    assert not judged(tmp_path, rows, output_tokens_per_s=800.1).met
