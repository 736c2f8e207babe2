"""The alerts that a replayed log raises, normally and with each of four faults.

Exits with 1 if the normal replay raises an alert, or a fault does not raise its own.
"""

import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from bench.faults.alerts import first_firings
from bench.faults.injected import DRILLS
from bench.faults.site import DAY, TICK, Site
from bench.harness.logs import add_log, events_of
from bench.harness.measure import require
from bench.harness.tables import header, row
from headrace.settings import Settings
from headrace.settings.loading import load_settings

FAULT_AT = 0.6
"""How far into the replay the faults begin."""


def thinned(events, one_in):
    """Whole users, so that each history stays as it was."""
    kept = np.array([zlib.crc32(user.encode()) % one_in == 0 for user in events.users])
    return events.take(np.flatnonzero(kept[events.user]))


def replayed_span(events, days):
    """Logs end in stragglers, whose silence is no site's traffic: the last 0.1% is left out."""
    end = int(np.quantile(events.time, 0.999)) // 10**6
    start = max(int(events.time[0]) // 10**6, end - days * DAY)
    return start // TICK * TICK, end


def replays(settings, events, start, end, drills):
    """Each run's name, own alert, scrapes and first moment. The faults share the days before."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "before.rdb")
        with closing(Site(settings, events, start)) as site:
            site.run_until(start + FAULT_AT * (end - start))
            site.save(saved)
            fault_time, before = site.now, site.scrapes.copy()
            site.run_until(end)
        yield "normal", None, site.scrapes, start
        for drill in drills:
            with closing(Site(settings, events, fault_time, saved)) as site:
                drill.cause(site)
                site.run_until(min(fault_time + drill.hours * 3600, end))
            yield drill.name, drill.alert, before + site.scrapes, fault_time


def report(start, name, own_alert, scrapes, since):
    """Prints the alerts that first fired from `since` on, and gives whether the run passed."""
    firings = first_firings(scrapes, start + TICK, TICK)
    delays = {alert: at - since for alert, at in firings.items() if at > since}
    told = [
        f"{alert} after {delays[alert] // 3600:.0f} h {delays[alert] % 3600 // 60:.0f} min"
        for alert in sorted(delays, key=delays.get)
    ]
    row(name, ", ".join(told) or "no alert")
    return own_alert in delays if own_alert else not delays


def add_options(parser):
    add_log(parser)
    parser.add_argument("--thin", type=int, default=1, help="keep one user in so many")
    parser.add_argument("--days", type=int, default=17, help="older events are imported")
    parser.add_argument("--no-faults", action="store_true", help="only the normal replay")


def run(given):
    settings = Settings(weights=load_settings().weights)
    events = thinned(events_of(given.log), given.thin)
    start, end = replayed_span(events, given.days)
    count = np.diff(events.time.searchsorted([start * 10**6, end * 10**6])).item()
    print(f"{count:,} events in {(end - start) / DAY:.1f} days")
    header("fault", "alerts")

    runs = replays(settings, events, start, end, [] if given.no_faults else DRILLS)
    with ThreadPoolExecutor(1) as beside_the_next_run:
        reports = [beside_the_next_run.submit(report, start, *each) for each in runs]
    require(all(passed.result() for passed in reports), "an alert was false, or one was missing")
