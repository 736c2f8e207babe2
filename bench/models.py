"""Every model on your logs, as the tables of docs/benchmarks.md.

    python bench/models.py LOG... [--reports FOLDER]

A log's catalogue, if it has one, is the file of the same name in `items/` beside it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

SCALES = {"ml-latest-small": "0.5-5", "movietweetings": "0-10"}
SAMPLES = 4000


def evaluated(log: Path, out: Path) -> dict:
    """A report that is already in `out` is not made again."""
    if not (out / "report.json").exists():
        command = [sys.executable, "-m", "headrace_cli", "evaluate", log, "--models", "--out", out]
        command += ["--samples", str(SAMPLES)]
        if scale := SCALES.get(out.name):
            command += ["--rating-scale", scale]
        if (catalog := log.parent / "items" / log.name).exists():
            command += ["--catalog", catalog]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return json.loads((out / "report.json").read_text())


def ndcg(found: dict) -> dict[str, str]:
    everyone = found["contenders"] | found["models"]
    return {name: f"{scores['ndcg']['value']:.4f}" for name, scores in everyone.items()}


def fit_seconds(found: dict) -> dict[str, str]:
    everyone = {"Headrace": found["contenders"]["Headrace"]} | found["models"]
    return {name: f"{scores['fit_seconds']:.2f}" for name, scores in everyone.items()}


def rmse(kind: str) -> Callable[[dict], dict[str, str]]:
    def cells(found: dict) -> dict[str, str]:
        errors = found["ratings"][kind] if found["ratings"] else {}
        return {name: f"{error['value']:.4f}" for name, error in errors.items()}

    return cells


def show(title: str, cells: Callable[[dict], dict[str, str]], reports: dict[str, dict]) -> None:
    columns = {log: column for log, found in reports.items() if (column := cells(found))}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    print(f"\n| {' | '.join([title, *columns])} |\n{'|---' * (1 + len(columns))}|")
    for name in names:
        print(f"| {' | '.join([name, *(each.get(name, '-') for each in columns.values())])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--reports", type=Path, help="keeps the reports, and reuses those it has")
    arguments = parser.parse_args()
    logs = {log.name.split(".")[0]: log for log in arguments.logs}
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.reports or Path(scratch)
        reports = {name: evaluated(log, folder / name) for name, log in logs.items()}
    show("NDCG@10", ndcg, reports)
    show("RMSE", rmse("rmse"), reports)
    show("RMSE as fitted", rmse("rmse_as_fitted"), reports)
    show("fit, s", fit_seconds, reports)


if __name__ == "__main__":
    main()
