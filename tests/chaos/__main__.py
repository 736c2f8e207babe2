"""The full run. Exits with 1 if the audit finds harm, and then keeps the processes' logs."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from chaos.run import Run, schedule
from headrace_cli.servers import LocalKafka


def main():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=7, help="how often each fault is tried")
    parser.add_argument("--events", type=int, default=1_000_000, help="the least to send")
    options, started = parser.parse_args(), time.monotonic()
    logs = Path(tempfile.mkdtemp(prefix="headrace-chaos-"))
    print(f"logs in {logs}", flush=True)
    with LocalKafka() as kafka, Run(kafka, logs, options.seed) as run:
        for name in schedule(options.seed, options.rounds):
            outcome = "" if run.strike(name) else " (did not strike)"
            print(f"{time.monotonic() - started:5.0f} s  {name}{outcome}", flush=True)
        report = run.finish(options.events)
    print(
        f"\n{report.events:,} events of {report.users:,} users, {report.generations} generations, "
        f"{report.forgotten} ids forgotten, {report.feed_writes:,} writes of the feed, "
        f"{report.fired.total()} faults "
        f"({report.missed.total()} more did not strike), "
        f"{time.monotonic() - started:.0f} s"
    )
    for name, count in [*sorted(report.fired.items()), *report.harm.items()]:
        print(f"{count:8,} {name}")
    if any(report.harm.values()):
        sys.exit(1)
    shutil.rmtree(logs)


if __name__ == "__main__":
    main()
