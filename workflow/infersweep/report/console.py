"""The tables and the answer that close a run."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from infersweep.analysis.study import Study
from infersweep.report.answer import answer_of
from infersweep.report.capacity_table import capacity_table
from infersweep.report.comparison_tables import verdicts_table
from infersweep.report.point_tables import (
    accuracy_table,
    means_table,
    pivot_table,
    problems_table,
)
from infersweep.report.table import Marked, Table
from infersweep.report.wording import printable
from infersweep.store.results import Results

_MOST_ROWS, _MOST_PROBLEMS = 60, 10
_STYLES = {
    "better": "bold green",
    "worse": "bold red",
    "failed": "red",
    "invalid": "yellow",
    "skipped": "yellow",
    "missing": "dim",
}


def print_results(results: Results, console: Console) -> None:
    study = Study.of(results)
    answer = answer_of(study)
    console.print()
    _say(console, results.name, "bold")
    for notice in answer.origin_notices:
        _say(console, notice, "magenta")
    tables = [
        means_table(study, _MOST_ROWS),
        pivot_table(study, _MOST_ROWS),
        capacity_table(study, _MOST_ROWS) if study.searched else None,
        accuracy_table(study, _MOST_ROWS),
        verdicts_table(study.comparisons) if len(study.comparisons) > 1 else None,
    ]
    for table in filter(None, tables) if study.measured or study.scores else ():
        _print_table(table, console)
    console.print()
    problems = problems_table(study, _MOST_PROBLEMS)
    for variant, scenario, repeats, status, cause in problems.rows:
        _say(console, f"{status}: {variant}, {scenario}, repeat {repeats}: {cause}", "yellow")
    for warning in filter(None, [problems.note, *answer.warnings]):
        _say(console, warning, "yellow")
    _say(console, answer.sentence, "bold")
    for detail in answer.details:
        _say(console, detail)


def _say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(_writable(text, console), style), soft_wrap=True)


def _writable(text: str, console: Console) -> str:
    """A terminal that isn't set to UTF-8 must not end a finished run with an error."""
    plain = printable(text)
    if not console.encoding.startswith("utf"):
        plain = plain.replace("±", "+-").replace("≥", ">=").replace("×", "x")
    return plain.encode(console.encoding, "backslashreplace").decode(console.encoding)


def _print_table(table: Table, console: Console) -> None:
    """As wide as it needs to be: a number that is cut short to fit would be a wrong one."""
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for column in table.columns:
        title = _writable(column.title, console)
        stacked = "\n".join(title.split(" ", 1)) if column.numeric else title
        shown.add_column(Text(stacked), justify="right" if column.numeric else "left", no_wrap=True)
    for row in table.rows:
        shown.add_row(*(_cell(value, console) for value in row))
    shown.width = console.measure(shown, options=console.options.update_width(10_000)).maximum
    console.print()
    _say(console, table.title, "italic")
    console.print(shown, crop=False)
    if table.note:
        _say(console, table.note, "dim")


def _cell(value: str | Marked, console: Console) -> Text:
    tone = value.tone if isinstance(value, Marked) else None
    return Text(_writable(str(value), console), _STYLES.get(tone or "", ""))
