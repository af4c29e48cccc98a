"""The tables and the answer that close a run."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from infersweep.analysis.study import Study
from infersweep.errors import printable
from infersweep.report.answer import answer_of
from infersweep.report.capacity_table import capacity_table
from infersweep.report.causes import cause_groups
from infersweep.report.comparison_tables import verdicts_table
from infersweep.report.mix_table import mix_table
from infersweep.report.point_tables import (
    accuracy_table,
    means_table,
    pivot_table,
    problems_table,
)
from infersweep.report.sizing import sizing_table
from infersweep.report.table import Marked, Table
from infersweep.report.trust_tables import steady_table
from infersweep.report.tuning import pastes, tuning_tables
from infersweep.store.results import Results
from infersweep.store.staleness import stale_warnings

_MOST_ROWS, _MOST_PROBLEMS, _MOST_STEADY = 60, 10, 12
_STYLES = {
    "better": "bold green",
    "worse": "bold red",
    "failed": "red",
    "invalid": "yellow",
    "skipped": "yellow",
    "withheld": "yellow",
    "meets": "green",
    "misses": "red",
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
        steady_table(study, _MOST_STEADY),
        pivot_table(study, _MOST_ROWS),
        capacity_table(study, _MOST_ROWS) if study.searched else None,
        mix_table([p for cell in study.summarised for p in cell.valid], _MOST_ROWS),
        accuracy_table(study, _MOST_ROWS),
        verdicts_table(study.comparisons) if len(study.comparisons) > 1 else None,
    ]
    if results.tuning:
        tables = [*tuning_tables(results.tuning, _MOST_ROWS)[:2]]
    tables.append(sizing_table(study, _MOST_ROWS))
    for table in filter(None, tables) if study.measured or study.scores else ():
        _print_table(table, console)
    for title, text in pastes(results.tuning):
        console.print()
        _say(console, title, "italic")
        _say(console, text)
    console.print()
    problems = problems_table(study, _MOST_PROBLEMS)
    for group in cause_groups(study)[:_MOST_PROBLEMS] if problems.note else ():
        where = f" ({group.where})" if group.where else ""
        _say(
            console,
            f"{group.count:,} {group.status}{where}: {group.code}: {group.message}",
            "yellow",
        )
    for variant, scenario, repeats, status, cause in () if problems.note else problems.rows:
        _say(console, f"{status}: {variant}, {scenario}, repeat {repeats}: {cause}", "yellow")
    said_later = set(stale_warnings(study.results))  # by a run's last lines, table or not
    for warning in answer.warnings:
        if warning not in said_later:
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
        plain = plain.replace("±", "+-").replace("≥", ">=").replace("×", "x").replace("→", "->")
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
