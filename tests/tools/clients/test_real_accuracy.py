import pytest

from infersweep.tools import accuracy
from support.clients import FIXTURES, real_llamacpp, real_session
from support.experiments import settings
from support.needs import MODEL


@pytest.mark.isolated
@pytest.mark.real("lm-eval", "llamacpp")
def test_smollm_knows_most_capitals(tmp_path):
    files = sorted((FIXTURES / "capitals").iterdir())
    scoring = settings(accuracy={"tasks": ["capitals"], "task_files": files}).accuracy
    with real_llamacpp(tmp_path) as endpoint, real_session("lm-eval") as session:
        got = accuracy.score(scoring, endpoint, MODEL, tmp_path, session, lambda: None)
    assert got.scores["capitals"] >= 0.5
    assert got.details["capitals"]["exact_match,trimmed"] == got.scores["capitals"]
    assert got.version == "0.4.13"
    assert list(tmp_path.glob("lm-eval/*/samples_capitals*.jsonl"))
