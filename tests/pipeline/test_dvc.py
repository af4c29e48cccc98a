"""Real git and DVC, with a local remote."""

import hashlib
import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.project import QUICK, UNHURRIED, Project, eventually, new_project

pytestmark = pytest.mark.slow
REPRO = ("dvc", "repro")


def commit(project):
    project.run("git", "add", "--all")
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    project.run("git", *who, "commit", "--quiet", "--message", "Measure")
    return project.run("git", "rev-parse", "HEAD").strip()


def report(project):
    return (project.root / "results/exp/report.html").read_bytes()


def conversations(word):
    turns = [[("human", f"{word} {n} " * 6), ("gpt", "a fine reply " * 3)] for n in range(40)]
    rows = [{"conversations": [{"from": who, "value": v} for who, v in row]} for row in turns]
    return json.dumps(rows).encode()


@pytest.mark.parametrize("profile", ["local", pytest.param("slurm", marks=pytest.mark.slurm)])
def test_a_colleague_pulls_the_report_and_measures_only_what_they_add(tmp_path, request, profile):
    inside = request.getfixturevalue("slurm_cluster") if profile == "slurm" else None
    mine = new_project(tmp_path / "mine", inside, profile=profile)
    mine.write(sweep={"load.concurrency": [1, 2]})
    mine.run("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    before = commit(mine)
    mine.run(*REPRO)
    old = commit(mine)
    mine.run("dvc", "push")
    for record in mine.records():
        provenance = record["provenance"]
        assert (provenance["git_commit"], provenance["git_dirty"]) == (before, False)
        assert provenance["scheduler"] == profile

    mine.run("git", "clone", "--quiet", ".", tmp_path / "theirs")
    theirs = Project(tmp_path / "theirs", inside)
    assert "Run `dvc pull`" in theirs.run(*REPRO, code=255)
    theirs.run("dvc", "pull")
    assert (report(theirs), theirs.files()) == (report(mine), mine.files())
    assert len(list(theirs.root.glob("results/exp/runs/*/samples.parquet"))) == 2

    assert "nothing to measure" in theirs.run(*REPRO)
    assert (theirs.launches(), theirs.run("git", "status", "--short")) == (mine.launches(), "")

    theirs.write(sweep={"load.concurrency": [1, 2, 4]})
    assert "1 of 3 points to measure" in theirs.run(*REPRO)
    assert mine.files().items() < theirs.files().items()
    assert report(theirs) != report(mine)
    new = commit(theirs)
    assert "load.concurrency=4.output_tokens_per_s" in theirs.run(
        "dvc", "metrics", "diff", old, new
    )
    theirs.run("dvc", "plots", "diff", old, new, "--out", tmp_path / "plots")
    plots = (tmp_path / "plots/index.html").read_text()
    assert all(text in plots for text in (old, new, '"load": "4"'))

    theirs.run("git", "checkout", "--quiet", old)
    theirs.run("dvc", "checkout")
    assert (report(theirs), theirs.files()) == (report(mine), mine.files())
    theirs.run("git", "checkout", "--quiet", new)
    assert "`dvc checkout` first" in theirs.run(*REPRO, code=255)


def test_good_points_are_recorded_when_others_fail_and_after_an_interruption(project, tmp_path):
    server = {"engine": "sim", "args": UNHURRIED["server"]["args"] | {"max-model-len": 50}}
    project.write(server=server, sweep={"load.input_tokens": [*range(8, 16), 100]})
    with project.running(*REPRO):
        eventually(project.files)
        for process in project.processes("infersweep stage") + project.processes("dvc"):
            process.kill()
    eventually(lambda: not project.processes(), 60)
    kept = project.files()

    assert "1 point failed" in project.run(*REPRO, code=255)
    assert len(project.files()) == 8
    assert kept.items() <= project.files().items()
    project.run("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    project.run("dvc", "push")
    kept = project.files()
    for folder in ("results", ".dvc/cache"):
        shutil.rmtree(project.root / folder)
    project.run("dvc", "pull")
    assert project.files() == kept


@contextmanager
def serving(folder, asked):
    class Files(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_datasets_count_by_content_and_are_fetched_only_when_needed(project, tmp_path):
    (tmp_path / "named.json").write_bytes(named := conversations("alpha"))
    (local := project.root / "config/experiments/local.json").write_bytes(conversations("beta"))
    load = {key: QUICK["load"][key] for key in ("requests", "warmup")}

    def write(file):
        project.write(load=load, sweep={"load.dataset": ["random", "named", file]})

    asked = []
    with serving(tmp_path, asked) as url:
        entry = {"url": f"{url}/named.json", "format": "sharegpt"}
        entry["sha256"] = hashlib.sha256(named).hexdigest()
        (project.root / "config/datasets.yaml").write_text(json.dumps({"named": entry}))
        write("local.json")
        assert (project.status()["missing"], asked) == (3, [])
        project.run(*REPRO)
        assert (len(project.files()), asked) == (3, ["/named.json"])
        assert "datasets" in (project.root / "dvc.lock").read_text()

        shutil.rmtree(project.root / "datasets")
        moved = local.rename(local.with_name("moved.json"))
        moved.touch()
        write("moved.json")
        assert project.status()["missing"] == 0

        moved.write_bytes(moved.read_bytes().replace(b"beta", b"zeta", 1))
        *kept, changed = project.status()["experiments"][0]["points"]
        assert [point["status"] for point in kept] == ["done", "done"]
        assert changed["why"] == "the content of load.dataset changed"
        project.run("infersweep", "run")
        assert (len(project.files()), asked) == (4, ["/named.json"])
