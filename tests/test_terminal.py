import subprocess

from infersweep.terminal import shell_line


def test_a_pasted_command_gets_its_variables_and_loses_the_removed_ones():
    program = 'echo "$KEPT|${GONE-unset}|$1"'
    line = shell_line(["sh", "-c", program, "sh", "a b; c"], {"KEPT": "it's $1", "GONE": None})
    printed = subprocess.check_output(["sh", "-c", f"export GONE=1; {line}"], text=True)
    assert printed == "it's $1|unset|a b; c\n"
