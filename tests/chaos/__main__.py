"""The full run. Exits with 1 if the audit finds harm, and then keeps the processes' logs."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from chaos import network
from chaos.network_run import network_run
from chaos.run import crash_run

PROFILES = {"crashes": crash_run, "network": network_run}


def play(run, options, started):
    for step in run.schedule(options.seed):
        for name, struck in run.play(step):
            outcome = "" if struck else " (did not strike)"
            print(f"{time.monotonic() - started:5.0f} s  {name}{outcome}", flush=True)
        is_done = run.fired().total() >= options.faults and run.traffic.sent >= options.events
        if is_done or time.monotonic() - started > 60 * options.minutes:
            return


def main():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("--profile", choices=PROFILES, default="crashes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=250, help="how many must strike")
    parser.add_argument("--events", type=int, default=2_500_000, help="the least to send")
    parser.add_argument("--rate", type=int, default=2500, help="events a second")
    parser.add_argument("--minutes", type=float, default=60, help="start no fault after this")
    options, started = parser.parse_args(), time.monotonic()
    if options.profile == "network" and not network.is_isolated():
        network.start_again_isolated()
    logs = Path(tempfile.mkdtemp(prefix="headrace-chaos-"))
    print(f"logs in {logs}", flush=True)
    with PROFILES[options.profile](logs, options.seed, options.rate) as run:
        try:
            play(run, options, started)
        except Exception:  # What has happened until then is still worth an audit.
            traceback.print_exc()
            run.harm["runs cut short"] = 1
        report = run.finish()
    never = (name for name, tries in report.missed.items() if tries > 2 and not report.fired[name])
    spared_refits = options.faults >= 100 and not any("refit" in name for name in report.fired)
    report.harm["faults that never struck"] = len(list(never)) + spared_refits
    print(
        f"\n{report.events:,} events of {report.users:,} users, {report.generations} generations, "
        f"{report.forgotten} ids forgotten, {report.feed_writes:,} writes of the feed, "
        f"{report.purchases:,} purchases, {report.fired.total()} faults "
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
