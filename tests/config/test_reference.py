import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from infersweep.config.reference import json_schema, reference_page
from support.needs import ROOT

EXAMPLES = sorted((ROOT / "config/experiments").glob("*.yaml"))


def test_the_docs_are_what_the_models_give():
    assert (ROOT / "docs/reference.md").read_text() == reference_page(), "run `make reference`"
    assert (ROOT / "docs/experiment.schema.json").read_text() == json_schema()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_schema_accepts_the_examples(example):
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    written = YAML(typ="safe", pure=True).load(example)
    assert [error.message for error in validator.iter_errors(written)] == []
    assert not validator.is_valid(written | {"laod": {}})
