import json
import random

import pytest
from typer.testing import CliRunner

from infersweep.analysis.gates import failed_gates
from infersweep.cli.main import app
from infersweep.errors import UsageError
from infersweep.store.bisections import note_bisected
from infersweep.store.folder import ExperimentFolder
from infersweep.store.gather import gather
from infersweep.tools.foreign.importing import importer_for
from support.experiments import experiment
from support.nights import store_night

NIGHTLY = {
    "server": {"engine": "sim"},
    "sweep": {"load.concurrency": [1, 4]},
    "gate": {"history": True},
}


class Nights:
    def __init__(self, root):
        self.root, self.rng = root, random.Random(1)
        self.write()

    def write(self, **changes):
        self.written = NIGHTLY | changes
        (self.root / "nightly.yaml").write_text(json.dumps(self.written))

    def store(self, night, speed=1.0, *, server=None, build=None, **fields):
        # The builds' names sort against the order of the nights.
        server = {"engine": "sim", "build": build or f"b{99 - night}", **(server or {})}
        planned = experiment(self.written | {"server": server}, self.root, "nightly")

        def throughput(target):
            factor = speed(target) if callable(speed) else speed
            noise = self.rng.gauss(1, 0.003)
            return factor and 100 * target.settings.load.concurrency * factor * noise

        store_night(self.root / "results", planned, night, throughput, **fields)
        return planned

    def command(self, *argv):
        return CliRunner().invoke(app, argv, catch_exceptions=False)

    def history(self, name="nightly.yaml", *options):
        return json.loads(self.command("history", name, "--json", *options).stdout)

    def gate(self, night):
        server = {"engine": "sim", "build": f"b{99 - night}"}
        planned = experiment(self.written | {"server": server}, self.root, "nightly")
        return failed_gates(gather(planned, self.root / "results"))


@pytest.fixture
def nights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Nights(tmp_path)


def test_a_change_has_its_first_run_its_size_its_scenarios_and_what_else_differed(nights):
    for night in range(14):
        if night < 8:
            nights.store(night)
        elif night != 9:
            slowed = lambda target: 0.8 if target.labels["load.concurrency"] == 4 else 1  # noqa: E731
            server, provenance = {"args": {"tpot-ms": 3}}, {"gpu_driver": "580"}
            nights.store(night, slowed, server=server, provenance=provenance)
    found = nights.history()
    [change] = found["changes"]
    assert (change["first"], change["before"], change["confirmed_by"]) == ("b91", "b92", "b88")
    assert (change["ratio"], change["verdict"]) == (pytest.approx(0.8, abs=0.01), "worse")
    assert [each["labels"] for each in change["scenarios"]] == [{"load.concurrency": 4}]
    differed = {each["key"] for each in change["differences"]}
    assert differed == {"server.args.tpot-ms", "provenance.gpu_driver"}
    assert [len(track["values"]) for track in found["trend"]] == [13, 13]
    assert "| b91 | b92 | b88 | **worse** |" in nights.command("history", "nightly.yaml").stdout


def test_the_gate_fails_once_for_a_slowdown_and_never_for_a_bad_night_or_a_gain(nights):
    failed = {}
    for night, speed in enumerate([1, 1, 1, 1, 0.5, 1, 1, 0.9, 0.9, 0.9, 0.9, 1.2, 1.2, 1.2]):
        nights.store(night, speed)
        failed[night] = nights.gate(night)
    assert [night for night, reasons in failed.items() if reasons] == [9]
    assert "since server.build=b92, in every scenario" in failed[9][0]
    assert [change["verdict"] for change in nights.history()["changes"]] == ["worse", "better"]


def test_a_latency_is_worse_when_it_rises(nights):
    for night in range(10):
        nights.store(night, ttft=50 if night < 6 else 75)
    [change] = nights.history("nightly.yaml", "--metric", "ttft_ms.p50")["changes"]
    assert (change["first"], change["ratio"], change["verdict"]) == ("b93", 1.5, "worse")


def test_withheld_figures_decide_nothing_but_a_run_of_them_does_not_pass(nights):
    for night in range(7):
        nights.store(night)
    for night in range(7, 11):
        nights.store(night, 0.5, findings=["busy_gpu"])
    found = nights.history()
    assert (found["changes"], found["trend"][0]["values"][7:]) == ([], [None] * 4)
    assert nights.gate(10) == ["server.build=b89 has no trusted output_tokens_per_s to judge"]


def test_simulated_points_and_other_workloads_have_trends_of_their_own(nights):
    for night in range(18):
        if night == 12:
            nights.write(load={"input_tokens": 999})
        nights.store(night, 0.5 ** (night // 6), simulated=night < 6)
    found = nights.history()
    assert (found["changes"], len(found["trend"])) == ([], 6)


def test_a_swept_build_is_no_scenario_and_other_axes_of_the_server_are(nights):
    rows = [{"server.build": f"b{99 - n}", "server.args.tpot-ms": n + 1} for n in range(10)]
    nights.write(sweep={"night": rows, "server.args.ttft-ms": [5, 9]})
    planned = experiment(nights.written, nights.root, "nightly")
    for night in range(10):

        def throughput(target, night=night):
            return (
                (90 if night > 4 else 100) if str(99 - night) in target.title.split()[0] else None
            )

        store_night(
            nights.root / "results", planned, night, throughput, provenance={"block": "a-1"}
        )
    found = nights.history()
    labels = [track["labels"] for track in found["trend"]]
    assert labels == [{"server.args.ttft-ms": 5}, {"server.args.ttft-ms": 9}]
    assert [change["first"] for change in found["changes"]] == ["b94"]
    assert nights.command("report", "nightly.yaml").exit_code == 3


def test_the_builds_that_bisect_measured_are_no_runs(nights):
    for night in range(10):
        nights.store(night, 1 if night < 6 else 0.8)
    for night in range(10, 14):
        names = [target.name for target in nights.store(night).targets]
        note_bisected(ExperimentFolder(nights.root / "results/nightly"), names)
    assert [change["first"] for change in nights.history()["changes"]] == ["b93"]


def test_a_plain_report_shows_the_stored_runs(nights):
    nights.store(0), nights.store(1)
    assert nights.command("report", "nightly.yaml").exit_code == 0
    folder = nights.root / "results/nightly"
    summary = (folder / "summary.md").read_text()
    assert "4 passed" in summary and "| scenario | runs | b99 | b98 |" in summary
    assert (folder / "results.csv").read_text().count(",done,") == 4


def test_imported_runs_are_ordered_by_the_dates_in_their_files(nights):
    for day in (7, 2, 9, 4, 1, 8, 3, 6, 5):
        seconds = 10 if day < 6 else 12.5
        result = {"backend": "vllm", "model_id": "m", "date": f"2026010{day}-030000"}
        result |= {"duration": seconds, "num_prompts": 10, "completed": 10, "max_concurrency": 2}
        result |= {"total_input_tokens": 1000, "total_output_tokens": 1000, "mean_ttft_ms": 5}
        result |= {"request_throughput": 10 / seconds, "output_throughput": 1000 / seconds}
        (nights.root / "run.json").write_text(json.dumps(result))
        with importer_for(nights.root / "results", "old", {"server.build": f"d{day}"}, None) as it:
            assert [each.status for each in it.import_paths([nights.root / "run.json"])] == [
                "added"
            ]
    [change] = nights.history("old")["changes"]
    assert (change["first"], change["ratio"]) == ("d6", 0.8)


def test_a_setting_that_tells_no_points_apart_is_refused():
    with pytest.raises(UsageError, match=r"history.over.*did you mean server.build"):
        experiment(NIGHTLY | {"history": {"over": "server.biuld"}})


def test_an_imported_build_keeps_its_spelling(nights):
    builds = ["1.2", "1.20", "2.0", "1234e56", "7"]
    for day, build in enumerate(builds, 1):
        result = {"backend": "vllm", "model_id": "m", "date": f"2026010{day}-030000"}
        result |= {"duration": 10, "num_prompts": 10, "completed": 10, "mean_ttft_ms": 5}
        result |= {"total_input_tokens": 1000, "total_output_tokens": 1000}
        result |= {"request_throughput": 1, "output_throughput": 100}
        (nights.root / "run.json").write_text(json.dumps(result))
        nights.command("import", "run.json", "--set", f"server.build={build}")
    assert [run["value"] for run in nights.history("imported")["runs"]] == builds


def test_a_merge_of_builds_that_were_measured_again_keeps_their_order(nights):
    for night in range(10):
        nights.store(night, 1 if night < 6 else 0.8)
    (nights.root / "results").rename(nights.root / "ours")
    for night in range(3):
        nights.store(20 + night, build=f"b{99 - night}")
    nights.command("merge", "ours")
    found = nights.history()
    assert [run["value"] for run in found["runs"]] == [f"b{99 - night}" for night in range(10)]
    assert [(each["first"], each["verdict"]) for each in found["changes"]] == [("b93", "worse")]
