"""How many users each group of an experiment has, and what an earlier version counted of it."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from headrace.outcomes.experiments import Experiment
from headrace.outcomes.results import Counted
from headrace.store.lists.outcome_keys import KEPT_SECONDS, OutcomeKeys, fields
from headrace.store.redis.session import Command, Session, pages
from headrace.store.users.credits import read_tables


class _Started(msgspec.Struct):
    """As an earlier version stored an experiment."""

    experiment: Experiment
    time: int


def enrolling(
    keys: OutcomeKeys, users: Mapping[tuple[int, int], list[str]], served: bool
) -> Iterator[Command]:
    """Takes, by experiment and arm, the user of each list, or else the users who sent events."""
    for (number, arm), some in users.items():
        sketch = keys.users(number, arm if served else f"active:{arm}")
        yield from (("PFADD", sketch, *page) for page in pages(set(some)))
        yield "EXPIRE", sketch, KEPT_SECONDS
        if served:
            yield "HINCRBYFLOAT", keys.experiment(number), f"{arm}:lists", len(some)
            yield "EXPIRE", keys.experiment(number), KEPT_SECONDS


def read_counted(session: Session, on_record: Sequence[Experiment]) -> Iterator[Counted]:
    """The newest first."""
    keys, experiments = OutcomeKeys(session.keys), {each.number: each for each in on_record}
    earlier = {}
    for packed in session.call(("HVALS", keys.experiments)):
        started = msgspec.json.decode(packed, type=_Started)
        own = earlier[started.experiment.number] = started.experiment
        last = session.call(("HGET", keys.experiment(own.number), "last"))
        if own.number in experiments or last:
            own = experiments.get(own.number) or replace(own, end=int(last) * 1_000_000)
            start = started.time * 1_000_000
            experiments[started.experiment.number] = replace(own, start=start, from_release=True)
    tables = read_tables(session, [f"experiment:{number}" for number in experiments])
    for number, experiment in sorted(experiments.items(), key=lambda pair: -pair[1].start):
        arms = range(len(experiment.arms))
        served = [keys.users(number, arm) for arm in arms]
        stored, together, *sizes = session.pipeline(
            ("HGETALL", keys.experiment(number)),
            ("PFCOUNT", keys.users(number, "active"), *served),
            *(("PFCOUNT", key) for key in served),
            *(("PFCOUNT", served[arm], keys.users(number, f"active:{arm}")) for arm in arms),
        )
        listed, users = sizes[: len(arms)], sizes[len(arms) :]
        if number in earlier:  # Its active users were counted as one.
            users = [max(users[at], round(together * experiment.arms[at].share)) for at in arms]
        counts = fields(stored), tables[f"experiment:{number}"]
        yield Counted(experiment, counts, listed, users, number not in earlier)
