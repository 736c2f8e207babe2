"""The one diagnosis that `headrace status` and the console share.

Causes are checked before their effects. A cause that would spoil the later findings ends it.
"""

import msgspec

from headrace.reports import traffic
from headrace.reports.damage import Damage
from headrace.reports.findings import Finding, State
from headrace.reports.generations import model_findings
from headrace.reports.traffic import Kafka
from headrace.store.activity import Tally
from headrace.store.generations.manifest import Manifest
from headrace.store.redis.faults import FaultCause
from headrace.store.redis.guard import why_writes_fail
from headrace.store.store import Store
from headrace.store.workers import Process

_VITAL = "Redis", "Lag", "Last event", "Model"
"""All is well only if each of these is good."""
_LEAST_FREE_SHARE, _LEAST_FREE_BYTES = 0.1, 16_000_000
"""A request counts as used memory, so Redis refuses a large one before it is full."""


class Diagnosis(msgspec.Struct, frozen=True):
    state: State
    summary: str
    findings: list[Finding]
    """The gravest first, and among equals the one to mend first."""
    minutes: list[Tally] = []
    """The records of the last hour, the oldest minute first."""


def diagnose(store: Store, kafka: Kafka, damage: Damage) -> Diagnosis:
    manifest, hour, processes = damage.manifest, store.activity.read(), store.workers.running()
    if cause := why_writes_fail(store.server):
        return _summed_up([_redis_fault(cause, "Redis stores no new events.")], hour.minutes)
    if loss := _loss(store, kafka, manifest, processes):
        return _summed_up([loss], hour.minutes)
    lag = traffic.lag(kafka, hour, any(each.is_worker for each in processes))
    findings = [_memory(store), lag]
    if manifest.generations or store.has_events():
        findings += model_findings(store.refits, manifest, damage.unusable, processes, hour.now)
        ready = bool(manifest.generations) and lag.state == "good"
        findings += traffic.last_event(hour, ready), traffic.rate(hour), *traffic.lists(store)
    else:
        findings.append(traffic.NO_EVENTS)
    findings += traffic.dead_letters(hour, store.dead_letters.counts().kept), *traffic.refused(hour)
    return _summed_up(findings, hour.minutes)


def without_redis(cause: FaultCause) -> Diagnosis:
    return _summed_up([_redis_fault(cause, "No event is stored, and lists are not personal.")], [])


def _summed_up(findings: list[Finding], minutes: list[Tally]) -> Diagnosis:
    findings = sorted(findings, key=lambda each: (each.state != "trouble", each.state != "warning"))
    parts = [
        f"{words}: {', '.join(subjects)}."
        for state, words in (("trouble", "In trouble"), ("warning", "To look at"))
        if (subjects := [each.subject for each in findings if each.state == state])
    ]
    if parts:
        return Diagnosis(findings[0].state, " ".join(parts), findings, minutes)
    good = {each.subject for each in findings if each.state == "good"}
    if unproven := [subject for subject in _VITAL if subject not in good]:
        return Diagnosis("unknown", f"Not confirmed: {', '.join(unproven)}.", findings, minutes)
    return Diagnosis("good", "All is well.", findings, minutes)


def _redis_fault(cause: FaultCause, effect: str) -> Finding:
    advice = f"{cause.mend[0].upper()}{cause.mend[1:]}. Headrace then goes on by itself."
    return Finding("Redis", "trouble", cause.state.capitalize(), effect, advice)


def _memory(store: Store) -> Finding:
    for info in store.server.info("memory").values():
        used, most = int(info["used_memory"]), int(info.get("maxmemory", 0))
        if most and most - used < max(_LEAST_FREE_SHARE * most, _LEAST_FREE_BYTES):
            detail = (
                f"It uses {used / 1e6:,.0f} of {most / 1e6:,.0f} MB, and may refuse a large batch "
                "of events or a new model."
            )
            return Finding("Redis", "warning", "Nearly full", detail, "Raise Redis's `maxmemory`.")
    detail = f"It uses {store.used_memory() / 1e6:,.0f} MB."
    return Finding("Redis", "good", "Taking writes", detail)


def _loss(
    store: Store, kafka: Kafka, manifest: Manifest, processes: list[Process]
) -> Finding | None:
    """Running processes notice a loss, since they still have what Redis does not."""
    lost = store.refits.lost_events()
    if manifest.generations or not (lost or any(each.store_lost for each in processes)):
        return None
    detail = (
        "The histories are gone, and the model is left only in running processes, so do not "
        "restart the API. If you have no backup, see HeadraceStoreLost in the runbook."
    )
    restore = "`headrace restore` with the newest backup"
    if kafka is not None:  # Kafka may have every event that was streamed, but no imported one.
        advice = (
            f"Stop the workers, delete the keys under `key_prefix`, and run {restore}. Once "
            "started again, they read the newer events from Kafka."
        )
    elif store.has_events():  # A restore needs an empty store.
        advice = (
            "Stop sending events, save the new ones with `headrace export > new.jsonl`, and delete "
            f"the keys under `key_prefix`. Run {restore}, and `headrace import new.jsonl`."
        )
    else:
        advice = f"Run {restore}."
    return Finding("Redis", "trouble", "Lost its data", detail, advice)
