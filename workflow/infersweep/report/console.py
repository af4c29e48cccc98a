"""The table that closes a run."""

from rich.console import Console

from infersweep.store.results import Results


def print_results(results: Results, console: Console) -> None:
    for point in results.points:
        console.print(f"{point.name} {point.status}", markup=False)
