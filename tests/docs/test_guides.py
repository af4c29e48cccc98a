"""The guides work as they are written, and the manual's links lead somewhere."""

import re
import shlex
from contextlib import ExitStack

import pytest

from infersweep.config.document import read_table
from infersweep.config.experiment import ExperimentSettings, PointSettings
from support.needs import ROOT
from support.project import Project
from support.sim import running_sim

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
EXAMPLE_URL = "http://127.0.0.1:8000"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(text, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def follow(guide, folder):
    """Saves its files and runs its commands. Returns what each printed."""
    text, user, printed = guide.read_text(), Project(folder), []
    for name, content in re.findall(
        r"Save this as `(.+?)`.*?^```\w+\n(.*?)^```", text, re.M | re.S
    ):
        (folder / name).write_text(content)
    with ExitStack() as stack:
        for line in "".join(blocks(text, "sh")).splitlines():
            if EXAMPLE_URL in line and not printed:
                url = stack.enter_context(running_sim())
            command, _, target = line.replace(
                EXAMPLE_URL, url if EXAMPLE_URL in line else ""
            ).partition(" > ")
            printed.append(user.run(*shlex.split(command)))
            if target:
                (folder / target).write_text(printed[-1])
    return printed


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_can_be_followed(guide, tmp_path):
    first, *_ = follow(guide, tmp_path)
    [shown] = blocks(guide.read_text(), "text")
    assert shown.splitlines()[-1] in first.splitlines()


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guides_snippets_use_known_keys(guide, tmp_path):
    known = ExperimentSettings.model_fields.keys() | PointSettings.model_fields.keys()
    for snippet in blocks(guide.read_text(), "yaml"):
        (file := tmp_path / "snippet.yaml").write_text(snippet)
        assert read_table(file).keys() <= known
