"""From the fleet's figures to findings: what each means, and what to do when it is bad."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from headrace.errors import HeadraceError
from headrace.reports.findings import Finding, State, redis_finding
from headrace.reports.generations import model_findings
from headrace.reports.words import duration
from headrace.settings import Settings
from headrace.store.activity import Hour, Tally
from headrace.store.redis.guard import why_writes_fail
from headrace.store.samples import PUBLISHED, SERVED, Monitoring
from headrace.store.store import Store
from headrace_stream.kafka.backlog import Backlog

LATE_SECONDS = 10
"""A healthy worker takes milliseconds, and a rebalance a few seconds."""
QUIET_SECONDS = 900
MOST_DEAD_SHARE = 0.05
MOST_COLD_START = 0.5
LEAST_DRIFT = -0.5
FEWEST_LISTS = 1000

_REDIS_EMPTIED = Finding(
    "Redis",
    "trouble",
    "Lost its data",
    "Redis answers, but the histories and the model that it held are gone.",
    "Run `headrace restore` with the newest backup, and then `headrace refit`.",
)
_STAGES = {SERVED: "that the API served", PUBLISHED: "that were stored"}


class Overview(msgspec.Struct, frozen=True):
    findings: list[Finding]
    minutes: list[Tally] = []
    """The records of the last hour, the oldest minute first."""


def overview(
    store: Store, settings: Settings, backlog: Backlog | HeadraceError | None, store_lost: bool
) -> Overview:
    """`backlog` is None without Kafka, and an error if Kafka could not say."""
    hour = store.activity.read()
    figures = Monitoring(store.server, settings.coverage_window, settings.list_size).figures()
    # Served lists are preferred. A site that reads its lists from Redis has only stored ones.
    stage = SERVED if figures[SERVED].get("coverage_window_lists") else PUBLISHED
    lag = _lag(backlog, hour)
    findings = [
        _rate(hour),
        _last_event(hour, held_up=lag.state == "trouble"),
        lag,
        _dead_letters(hour, store.dead_letters.counts().kept),
        *_refused(hour),
        *_lists(figures[stage], _STAGES[stage]),
        *model_findings(store.generations.manifest(), store.refits.last_outcome(), hour.now),
        _REDIS_EMPTIED if store_lost else _redis(store),
    ]
    return Overview(findings, hour.minutes)


def _redis(store: Store) -> Finding:
    if cause := why_writes_fail(store.server):
        return redis_finding(cause)
    return Finding("Redis", "good", "Answering", f"It uses {store.used_memory() / 1e6:,.0f} MB.")


def _rate(hour: Hour) -> Finding:
    latest, stored = hour.minutes[-1], sum(each.stored for each in hour.minutes)
    detail = f"Stored in the last minute; {stored:,} in the last hour."
    if latest.duplicates:
        detail += f" Another {latest.duplicates:,} were left out, such as repeats."
    state: State = "good" if latest.stored else "unknown"
    return Finding("Events a minute", state, f"{latest.stored:,}", detail)


def _last_event(hour: Hour, held_up: bool) -> Finding:
    if hour.last_event is None:
        detail = "No event has been streamed. Imported ones do not count here."
        advice = "Send the site's events to `POST /v1/events`, or to Kafka for `headrace worker`."
        return Finding("Last event", "warning", "None yet", detail, "" if held_up else advice)
    age = hour.now - hour.last_event
    headline = f"{duration(age)} ago"
    if held_up and age >= LATE_SECONDS:
        return Finding("Last event", "trouble", headline, "Newer ones are held up: see Lag.")
    if age > QUIET_SECONDS:
        advice = "Unless the site is this quiet, check that it still sends its events."
        return Finding("Last event", "warning", headline, "Nothing new has arrived since.", advice)
    return Finding("Last event", "good", headline, "When an event was last stored.")


def _lag(backlog: Backlog | HeadraceError | None, hour: Hour) -> Finding:
    if backlog is None:
        return Finding("Lag", "good", "None", "Without Kafka, each event is stored as it arrives.")
    if isinstance(backlog, HeadraceError):
        advice = "Until this is mended, new events may not reach the workers."
        return Finding("Lag", "trouble", "Kafka cannot be read", f"{backlog}.", advice)
    headline = f"{backlog.records:,} waiting"
    reading = replace(hour.minutes[-1], refused=0) != Tally()
    if not backlog.records or (reading and backlog.seconds < LATE_SECONDS):
        return Finding(
            "Lag", "good", headline, "Events in Kafka that the workers have yet to read."
        )
    detail = "Lists do not follow these clicks yet, but none is lost while Kafka keeps it."
    if backlog.seconds >= 1:
        detail = f"{duration(backlog.seconds)} ago there were {backlog.earlier:,}. {detail}"
    if reading and backlog.records < backlog.earlier:
        return Finding("Lag", "warning", f"{headline}, falling", detail, "Wait for it to clear.")
    advice = (
        "Start or restart `headrace worker`; its log and its `/readyz` say what it waits for. "
        "If all workers are busy, add more."
    )
    growing = ", growing" * (backlog.records > backlog.earlier)
    return Finding("Lag", "trouble", headline + growing, detail, advice)


def _refused(hour: Hour) -> list[Finding]:
    if not (refused := sum(each.refused for each in hour.minutes)):
        return []
    detail = "In the last hour the API stored none of these, since their requests held a bad event."
    advice = "Its answer to the sender names the event and the field. Correct it, and send again."
    return [Finding("Refused events", "warning", f"{refused:,}", detail, advice)]


def _dead_letters(hour: Hour, kept: int) -> Finding:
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


def _lists(figures: Mapping[str, float], which: str) -> list[Finding]:
    if not (count := figures.get("coverage_window_lists")):
        detail = "It is measured once lists are served or stored."
        return [
            Finding(each, "unknown", "No lists yet", detail) for each in ("Cold start", "Coverage")
        ]
    lists = f"the last {count:,.0f} lists {which}"
    return [_cold_start(figures["cold_start_ratio"], count, lists), _coverage(figures, lists)]


def _cold_start(share: float, count: float, lists: str) -> Finding:
    detail = f"Of {lists}, this share was not personal, but what is popular."
    if share <= MOST_COLD_START or count < FEWEST_LISTS:
        return Finding("Cold start", "good", f"{share:.0%}", detail)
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
