import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from infersweep.cli.main import app

COMMANDS = {name: each for name, each in get_command(app).commands.items() if not each.hidden}


@pytest.mark.parametrize("name", COMMANDS)
def test_its_help_has_an_example_that_it_takes(name):
    shown = CliRunner().invoke(app, [name, "--help"]).output
    examples = [line for line in shown.splitlines() if line.strip().startswith("infersweep ")]
    assert examples
    for example in examples:
        _, command, *arguments = shlex.split(example.partition(">")[0])
        assert command == name
        COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sta", "status"),
        ("run de", "demo"),
        ("run demo --set load.conc", "load.concurrency"),
        ("history de", "demo"),
        ("bisect demo --over server.bu", "server.build"),
        ("run --profile s", "slurm"),
    ],
)
def test_tab_completes_commands_experiments_and_settings(project, typed, offered):
    project.variables = {
        "_INFERSWEEP_COMPLETE": "complete_bash",
        "COMP_WORDS": f"infersweep {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert offered in project.run("infersweep").splitlines()
