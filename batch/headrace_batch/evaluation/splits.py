"""NDCG by history length, item age and event type."""

import numpy as np

from headrace.arrays import Array, Doubles
from headrace.data.histories import SECOND
from headrace.training.cases import Cases
from headrace.training.timeline import LocalTimeline
from headrace_batch.evaluation.metrics import Bootstrap
from headrace_batch.evaluation.protocol import DAY, HOUR, Log
from headrace_batch.evaluation.results import HEADRACE, Segment

# Each group's label, and the least value in it.
LENGTHS = {
    "new user": 0,
    "1 event": 1,
    "2 to 4 events": 2,
    "5 to 19 events": 5,
    "20 to 99 events": 20,
    "100 or more events": 100,
}
_AGES = {
    "never seen": 0,
    "under an hour": 1,
    "1 to 24 hours": HOUR * SECOND,
    "1 to 7 days": DAY * SECOND,
    "7 to 30 days": 7 * DAY * SECOND,
    "30 days or more": 30 * DAY * SECOND,
}


def split(
    timeline: LocalTimeline, log: Log, cases: Cases, gains: dict[str, Doubles]
) -> dict[str, list[Segment]]:
    """`gains` has each contender's NDCG by case. Empty groups and splits are left out."""
    first_seen = np.full(len(timeline.engine.items), timeline.times[-1])
    np.minimum.at(first_seen, timeline.encoded.row[timeline.order], timeline.times)
    times = timeline.times[cases.positions]
    ages = np.where(times < log.undated_from, times - first_seen[cases.answers], -1)  # In no group.
    kinds, kind = np.unique(timeline.histories.kind[timeline.order[cases.positions]], False, True)

    def groups(labels: list[str], places: Array) -> list[Segment]:
        members = {label: places == place for place, label in enumerate(labels)}
        return [group(label, chosen) for label, chosen in members.items() if chosen.any()]

    def group(label: str, chosen: Array) -> Segment:
        bootstrap = Bootstrap(cases.users[chosen])
        scores = {name: bootstrap.mean(values[chosen]) for name, values in gains.items()}
        best = max((name for name in scores if name != HEADRACE), key=lambda at: scores[at].value)
        lift = bootstrap.lift(gains[HEADRACE][chosen], gains[best][chosen])
        return Segment(label, int(chosen.sum()), bootstrap.users, scores, lift)

    def binned(bins: dict[str, int], values: Array) -> list[Segment]:
        return groups(list(bins), np.digitize(values, list(bins.values())) - 1)

    by_type = groups([log.names[key] for key in kinds.tolist()], kind)
    splits = {
        "history_length": binned(LENGTHS, cases.stops - cases.starts),
        "item_age": binned(_AGES, ages),
        "event_type": sorted(by_type, key=lambda each: -each.cases),
    }
    return {name: found for name, found in splits.items() if found}
