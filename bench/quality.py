"""List quality on your logs, as rows for the tables of docs/benchmarks.md.

python bench/quality.py LOG...             # `headrace evaluate` on each log
python bench/quality.py --signals LOG...   # what is lost when each signal is taken away
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from headrace import Settings
from headrace.events.formats.files import read_events
from headrace.store.users.memory import MemoryHistories
from headrace_batch.evaluation.evaluate import LEARNED_SHARE
from headrace_batch.evaluation.metrics import ndcg, ranks_in
from headrace_batch.evaluation.protocol import Log, cases_between, run_engine

K = 10
SIGNAL_SAMPLES = 20_000


def evaluated(path: Path) -> list[str]:
    """NDCG of Headrace and of each baseline, the lift, and more of Headrace's figures."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "headrace_cli", "evaluate", path, "--json", "--out"]
        found = json.loads(subprocess.check_output([*command, folder], stderr=subprocess.DEVNULL))
    contenders, lift = found["contenders"], found["lift"]
    ours = contenders["Headrace"]
    return [
        *(f"{scores['ndcg']['value']:.4f}" for scores in contenders.values()),
        f"{lift['value']:+.0%} ({lift['low']:+.0%} to {lift['high']:+.0%})",
        f"{ours['hit_rate']['value']:.1%}",
        f"{ours['coverage']:.1%}",
    ]


def without_each_signal(path: Path) -> list[str]:
    """NDCG with every signal, then its change without each. Two refits a run keep this short."""
    everything, histories = Settings(), MemoryHistories()
    histories.append(read_events(path, everything).events, time.time_ns() // 1000)
    log = Log(*histories.everything())
    cases = cases_between(log.replay(everything), LEARNED_SHARE, 1, SIGNAL_SAMPLES)
    halves = [slice(0, len(cases) // 2), slice(len(cases) // 2, len(cases))]

    def quality(left_out: str | None) -> float:
        settings = Settings(signals=[each for each in everything.signals if each != left_out])
        lists = run_engine(log, settings, cases, K, halves).lists
        return ndcg(ranks_in(lists, cases.answers), K).mean()

    whole = quality(None)
    tried = [each for each in everything.signals if each != "rating"]  # bench/signals.py has that.
    return [f"{whole:.4f}", *(f"{quality(each) / whole - 1:+.1%}" for each in tried)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--signals", action="store_true")
    arguments = parser.parse_args()
    for path in arguments.logs:
        cells = without_each_signal(path) if arguments.signals else evaluated(path)
        print("|", " | ".join([path.name.split(".")[0], *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
