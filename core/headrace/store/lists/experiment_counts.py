"""What each group of an experiment did, anywhere on the site.

Only sums over users are stored. A user's total so far is read from their history each time, so
there is nothing here for `forget` to erase.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from headrace.arrays import Bools, Doubles, Longs, owners
from headrace.outcomes.experiments import Experiment
from headrace.outcomes.report import Counted, Started
from headrace.store.lists.outcome_keys import KEPT_SECONDS, OutcomeKeys, fields
from headrace.store.redis.session import Command, Session, pages

if TYPE_CHECKING:
    from headrace.data.histories import Histories

MOST_EVENTS = 1000
"""Of one user, that an experiment counts. An abridged history is exact for more than this."""
_ACTIVE = "active"


class EventValues(NamedTuple):
    """What each row of some histories counts for."""

    is_click: Bools
    is_purchase: Bools
    revenue: Doubles


_decode = msgspec.json.Decoder(Started).decode


class ExperimentCounts:
    def __init__(self, session: Session) -> None:
        self._session, self._keys = session, OutcomeKeys(session.keys)

    def enrol(self, users: Mapping[tuple[Experiment, int], list[str]], now: int) -> None:
        """Takes, by experiment and arm, the user of each list. The first list starts one."""
        keys, commands = self._keys, list[Command]()
        for (experiment, arm), some in users.items():
            number, started = experiment.number, msgspec.json.encode(Started(experiment, now))
            commands += [
                ("HSETNX", keys.experiments, number, started),
                ("HSET", keys.running, number, ""),
                ("HSET", keys.experiment(number), "last", now),
                *self._adding(number, {f"{arm}:lists": len(some)}),
                *self._noting(number, arm, some),
            ]
        self._session.pipeline(*commands)

    def end_all_but(self, defined: Collection[int]) -> None:
        """Also drops the entries of those whose counts have expired."""
        session, keys = self._session, self._keys
        if ended := set(map(int, session.call(("HKEYS", keys.running)))).difference(defined):
            numbers = list(map(int, session.call(("HKEYS", keys.experiments))))
            kept = session.pipeline(*(("EXISTS", keys.experiment(each)) for each in numbers))
            expired = [each for each, exists in zip(numbers, kept, strict=True) if not exists]
            session.call(("HDEL", keys.running, *ended))
            session.pipeline(*(("HDEL", keys.experiments, each) for each in expired))

    def running(self) -> list[Started]:
        numbers = self._session.call(("HKEYS", self._keys.running))
        found = self._session.call(("HMGET", self._keys.experiments, *numbers)) if numbers else ()
        return list(map(_decode, filter(None, found)))

    def observe(
        self, started: Started, users: list[str], histories: "Histories", values: EventValues
    ) -> None:
        """Counts the fresh events of `histories`, with or without a list's id."""
        experiment, owner = started.experiment, owners(histories.offsets)
        counted = histories.time >= started.time * 1_000_000
        so_far = np.concatenate(([0], counted.cumsum()))
        counted &= so_far[1:] - so_far[histories.offsets[owner]] <= MOST_EVENTS
        active = [users[at] for at in np.unique(owner[counted & histories.fresh]).tolist()]
        if active:
            arms = np.array(list(map(experiment.arm, users)))
            amounts = increments(arms, owner, counted & ~histories.fresh, counted, values)
            self.add(experiment.number, amounts)
            self._session.pipeline(*self._noting(experiment.number, _ACTIVE, active))

    def add(self, number: int, amounts: Mapping[str, float]) -> None:
        self._session.pipeline(*self._adding(number, amounts))

    def read(self) -> Iterator[Counted]:
        """The newest first."""
        session, keys = self._session, self._keys
        entries, running = session.pipeline(("HVALS", keys.experiments), ("HKEYS", keys.running))
        for started in sorted(map(_decode, entries), key=lambda each: -each.time):
            number, arms = started.experiment.number, range(len(started.experiment.arms))
            sketches = [keys.users(number, arm) for arm in arms]
            stored, users, *served = session.pipeline(
                ("HGETALL", keys.experiment(number)),
                ("PFCOUNT", keys.users(number, _ACTIVE), *sketches),
                *(("PFCOUNT", key) for key in sketches),
            )
            counts = {field: float(amount) for field, amount in fields(stored).items()}
            if "last" in counts:
                yield Counted(started, b"%d" % number in running, counts, served, users)

    def _adding(self, number: int, amounts: Mapping[str, float]) -> Iterator[Command]:
        key = self._keys.experiment(number)
        yield from (("HINCRBYFLOAT", key, field, amount) for field, amount in amounts.items())
        yield "EXPIRE", key, KEPT_SECONDS

    def _noting(self, number: int, arm: int | str, users: list[str]) -> Iterator[Command]:
        key = self._keys.users(number, arm)
        yield from (("PFADD", key, *page) for page in pages(list(set(users))))
        yield "EXPIRE", key, KEPT_SECONDS


def increments(
    arms: Longs, owner: Longs, before: Bools, after: Bools, values: EventValues
) -> dict[str, float]:
    """How each arm's sums grow when its users' events go from the rows `before` to `after`."""
    amounts: dict[str, float] = defaultdict(float)
    for rows, sign in (before, -1), (after, 1):
        clicks, purchases, revenue = (np.bincount(owner, rows * each, len(arms)) for each in values)
        bought = np.minimum(purchases, 1)
        measures = {
            "clicks": (clicks, clicks),
            "conversion": (bought, bought),
            "revenue": (purchases, revenue),
        }
        for measure, (events, total) in measures.items():
            for name, by_user in ("events", events), ("total", total), ("squares", total**2):
                for arm, amount in enumerate(np.bincount(arms, by_user).tolist()):
                    amounts[f"{arm}:{measure}:{name}"] += sign * amount
    return {field: amount for field, amount in amounts.items() if amount}
