import os
import random
import shutil
import subprocess

import pytest

from infersweep.config.paths import Location
from infersweep.launch.revision import git_state, model_revision

COMMIT, TAGGED = "a1" * 20, "b2" * 20


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_a_hub_models_commit_is_read_from_the_cache(tmp_path, monkeypatch, variable, below):
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    refs = tmp_path / below / "models--org--model" / "refs"
    refs.mkdir(parents=True)
    (refs / "main").write_text(COMMIT)
    (refs / "v2").write_text(f"{TAGGED}\n")
    model = Location.of("org/model")
    assert model_revision(model) == COMMIT
    assert model_revision(model, "v2") == TAGGED
    assert model_revision(model, "c3" * 20) == "c3" * 20
    assert model_revision(model, "v3") is None
    assert model_revision(Location.of("org/other")) is None


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "config.json").write_text('{"layers": 2}')
    (folder / "model.safetensors").write_bytes(weights(1))
    return folder


def weights(seed):
    """Two trainings of one model have the same header and size."""
    return b"header" * 10_000 + random.Random(seed).randbytes(2_000_000)


def test_copying_touching_or_annotating_a_local_model_changes_nothing(model, tmp_path):
    before = model_revision(Location.of(model))
    copy = shutil.copytree(model, tmp_path / "copy")
    os.utime(copy / "model.safetensors", (1, 1))
    (copy / "README.md").write_text("notes")
    assert before.startswith("local-")
    assert model_revision(Location.of(copy)) == before


@pytest.mark.parametrize(
    ("name", "content"),
    [("model.safetensors", weights(2)), ("config.json", b'{"layers": 3}'), ("vocab.txt", b"a")],
    ids=["weights", "config", "vocabulary"],
)
def test_other_weights_or_config_are_another_revision(model, name, content):
    before = model_revision(Location.of(model))
    (model / name).write_bytes(content)
    assert model_revision(Location.of(model)) not in (before, None)


def test_a_single_file_counts_by_content_not_by_name(tmp_path):
    for name, seed in (("a.gguf", 1), ("b.gguf", 1), ("c.gguf", 2)):
        (tmp_path / name).write_bytes(weights(seed))
    a, b, c = (model_revision(Location.of(tmp_path / f"{name}.gguf")) for name in "abc")
    assert a == b != c


def test_a_model_that_is_not_here_has_no_revision(tmp_path):
    assert model_revision(Location.of(tmp_path / "absent")) is None
    assert model_revision(Location.of(tmp_path)) is None


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    argv = ["git", *who, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def project(tmp_path):
    """A project in a subfolder of its repository."""
    folder = tmp_path / "repository" / "bench"
    folder.mkdir(parents=True)
    for file in (folder / "sweep.yaml", folder / "dvc.lock", folder.parent / "serve.sh"):
        file.write_text("1")
    git(folder.parent, "init")
    git(folder.parent, "add", ".")
    git(folder.parent, "commit", "-m", "Begin")
    return folder


def test_what_a_run_writes_is_no_dirt(project, tmp_path):
    (project / "dvc.lock").write_text("2")
    for made in ("results [1]/a/points/p.json", ".snakemake/log/x"):
        (project / made).parent.mkdir(parents=True)
        (project / made).write_text("{}")
    commit = git(project, "log", "--format=%H").strip()
    assert git_state(project, [project / "results [1]", tmp_path / "elsewhere"]) == (commit, False)
    assert git_state(project) == (commit, True)


@pytest.mark.parametrize("file", ["sweep.yaml", "new.yaml", "../serve.sh"])
def test_a_changed_or_new_file_is_dirt(project, file):
    (project / file).write_text("22")
    assert git_state(project, [project / "results"])[1] is True


def test_outside_a_repository_or_without_git_nothing_is_known(project, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert git_state(tmp_path) == (None, None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert git_state(project) == (None, None)
