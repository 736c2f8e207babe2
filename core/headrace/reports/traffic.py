"""Findings on the events that come in and the lists that go out."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from headrace.errors import HeadraceError, Outage
from headrace.reports.findings import Finding, State
from headrace.reports.words import counted, duration
from headrace.store.activity import Hour, Tally
from headrace.store.redis.faults import RedisFault
from headrace.store.samples import PUBLISHED, SERVED, read_figures
from headrace.store.store import Store

LATE_SECONDS = 10
"""A healthy worker takes milliseconds, and a rebalance a few seconds."""
QUIET_SECONDS = 900
MOST_DEAD_SHARE = 0.05
MOST_COLD_START = 0.5
LEAST_DRIFT = -0.5
FEWEST_LISTS = 1000

NO_EVENTS = Finding(
    "Events",
    "warning",
    "None yet",
    "The store is empty. Past orders or clicks give good lists from the first day.",
    "Run `headrace import FILE` on a log of them. If you have none, send events to "
    "`POST /v1/events`.",
)
_STAGES = {SERVED: "that the API served", PUBLISHED: "stored"}


class Backlog(NamedTuple):
    records: int
    """Those in Kafka that wait for the workers."""
    seconds: float
    """The oldest record has waited at least this long, since an earlier sample saw it."""
    earlier: int
    """How many records were waiting in that earlier sample."""


class NoTopic(HeadraceError):
    """Kafka answers, but the events' topic has not been made."""


Kafka = Backlog | HeadraceError | None
"""What Kafka said, or why it could not. None if the store has no Kafka."""


def rate(hour: Hour) -> Finding:
    latest, stored = hour.minutes[-1], sum(each.stored for each in hour.minutes)
    detail = f"Stored in the last minute; {stored:,} in the last hour."
    if latest.duplicates:
        detail += f" Another {latest.duplicates:,} were left out, such as repeats."
    state: State = "good" if latest.stored else "unknown"
    return Finding("Events a minute", state, f"{latest.stored:,}", detail)


def last_event(hour: Hour, ready: bool) -> Finding:
    """Until the model and the workers are `ready`, silence is not the site's fault."""
    if hour.last_event is None:
        headline, detail = "None yet", "No event has been streamed. Imported ones do not count."
        advice = "Send the site's events to `POST /v1/events`."
    else:
        headline = f"{duration(age := hour.now - hour.last_event)} ago"
        if age <= QUIET_SECONDS:
            state: State = "good" if ready or age < LATE_SECONDS else "unknown"
            return Finding("Last event", state, headline, "When an event was last stored.")
        detail = "Nothing new has been stored since."
        advice = "Unless the site is this quiet, check that it still sends its events."
    if ready:
        return Finding("Last event", "warning", headline, detail, advice)
    return Finding("Last event", "unknown", headline, detail)


def lag(backlog: Kafka, hour: Hour, any_worker: bool) -> Finding:
    if backlog is None:
        return Finding("Lag", "good", "None", "Without Kafka, each event is stored as it arrives.")
    if isinstance(backlog, HeadraceError):
        return _kafka_fault(backlog)
    reading = replace(hour.minutes[-1], refused=0) != Tally()
    headline, late = f"{backlog.records:,} waiting", backlog.seconds >= LATE_SECONDS
    detail = "Lists do not follow new clicks, but none is lost while Kafka keeps it."
    if not any_worker:
        state: State = "trouble" if backlog.records else "warning"
        detail = f"Kafka has {headline}. {detail}"
        return Finding("Lag", state, "No worker is running", detail, "Start `headrace worker`.")
    if not late:
        detail = "Events in Kafka that the workers have yet to read."
        return Finding(
            "Lag", "good" if reading or not backlog.records else "unknown", headline, detail
        )
    detail = f"{duration(backlog.seconds)} ago there were {backlog.earlier:,}. {detail}"
    if backlog.records < backlog.earlier and reading:
        return Finding("Lag", "warning", f"{headline}, falling", detail, "Wait for it to clear.")
    if backlog.records > backlog.earlier:
        headline += ", growing"
    if hour.now - (hour.last_event or 0) < LATE_SECONDS:
        advice = "Start another `headrace worker`, since those that run are too slow or stuck."
    else:
        advice = "Restart `headrace worker`, which has stalled. Its `/readyz` says on what."
    return Finding("Lag", "trouble", headline, detail, advice)


def _kafka_fault(error: HeadraceError) -> Finding:
    if isinstance(error, NoTopic):
        return Finding("Lag", "trouble", "No topic yet", f"{error}.", "Run `headrace setup`.")
    if isinstance(error, RedisFault):  # A restored store, whose Kafka only a worker knows.
        detail = "Kafka may have changes that the store lacks."
        return Finding("Lag", "trouble", "No worker is running", detail, "Start `headrace worker`.")
    step = "Start Kafka, or correct" if isinstance(error, Outage) else "Correct"
    advice = f"{step} the Kafka settings of this process."
    return Finding("Lag", "trouble", "Kafka cannot be read", f"{error}.", advice)


def refused(hour: Hour) -> list[Finding]:
    if not (refused := sum(each.refused for each in hour.minutes)):
        return []
    detail = "In the last hour the API stored none of these, since their requests held a bad event."
    advice = "Its answer to the sender names the event and the field. Correct it, and send again."
    return [Finding("Refused events", "warning", f"{refused:,}", detail, advice)]


def dead_letters(hour: Hour, kept: int) -> Finding:
    dead = sum(each.dead_letters for each in hour.minutes)
    records = dead + sum(each.stored + each.duplicates for each in hour.minutes)
    detail = "Records that could not be read, and are kept aside."
    if not kept:
        return Finding("Dead letters", "good", "0", detail)
    detail += f" In the last hour: {dead:,} of {records:,} records."
    advice = (
        "`headrace dead-letters` shows why. Correct the sender or the field settings, and run "
        "`headrace dead-letters --replay`."
    )
    if dead > MOST_DEAD_SHARE * records:
        return Finding("Dead letters", "trouble", f"{kept:,}", detail, advice)
    return Finding("Dead letters", "warning" if dead else "good", f"{kept:,}", detail, advice)


def lists(store: Store) -> list[Finding]:
    stages = read_figures(store.server)
    # Served lists are preferred. A site that reads its lists from Redis has only stored ones.
    stage = SERVED if stages[SERVED].get("coverage_window_lists") else PUBLISHED
    figures = stages[stage]
    if not (count := figures.get("coverage_window_lists")):
        detail = "It is measured once lists are served or stored."
        return [
            Finding(each, "unknown", "No lists yet", detail) for each in ("Cold start", "Coverage")
        ]
    which = f"the last {counted(round(count), 'list')} {_STAGES[stage]}"
    return [_cold_start(figures["cold_start_ratio"], count, which), _coverage(figures, which)]


def _cold_start(share: float, count: float, lists: str) -> Finding:
    detail = f"Of {lists}, this share was not personal, but what is popular."
    if share <= MOST_COLD_START or count < FEWEST_LISTS:
        state: State = "good" if share <= MOST_COLD_START else "unknown"
        return Finding("Cold start", state, f"{share:.0%}", detail)
    advice = (
        "Unless most visitors are new or are meant to get trending, check that lists are asked "
        "for with the same user ids as the events carry."
    )
    return Finding("Cold start", "warning", f"{share:.0%}", detail, advice)


def _coverage(figures: Mapping[str, float], lists: str) -> Finding:
    headline = f"{figures.get('catalog_coverage_ratio', 0):.0%}"
    detail = (
        f"{figures['listed_items']:,.0f} of the {figures['active_items']:,.0f} active items "
        f"were in {lists}."
    )
    if (drift := figures.get("coverage_drift", 0)) >= LEAST_DRIFT:
        return Finding("Coverage", "good", headline, detail)
    advice = (
        "If it began with a refit, run `headrace rollback`. Otherwise look for a narrow filter, "
        "or for items that a bot has pushed."
    )
    detail += f" That is {-drift:.0%} fewer than usual."
    return Finding("Coverage", "warning", headline, detail, advice)
