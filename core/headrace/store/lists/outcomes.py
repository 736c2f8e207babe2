"""Counts of the lists that were served, and of the events that they led to."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from headrace.arrays import Bools, Doubles, Longs, owners
from headrace.data.catalog import Listing, number_of
from headrace.outcomes.attribution import ListId, Origin, Row, read_list_id
from headrace.outcomes.experiments import Experiment
from headrace.outcomes.report import DAY, POSITIONS, STRAYS, DailyReport, by_row, report
from headrace.placements.built_in import PLACEMENTS
from headrace.settings.event_types import StandardType
from headrace.store.histories.names import read_names
from headrace.store.lists.experiment_counts import EventValues, ExperimentCounts
from headrace.store.lists.outcome_keys import DAYS_KEPT, Amounts, OutcomeKeys, count, fields
from headrace.store.redis.connection import Server
from headrace.store.redis.session import Command, Session

if TYPE_CHECKING:
    from headrace.events.batch import Events
    from headrace.store.histories.snapshot import Snapshot

USUAL_DAYS = 30
_LARGEST = 1e12
"""A price or a quantity, so that no sum of squares overflows."""

Served = tuple[Origin, str | None]
"""A list's origin and its user."""
ReadListings = Callable[[list[str]], Sequence[Listing | None]]


class Outcomes:
    def __init__(self, server: Server) -> None:
        self._server = server

    def served(self, lists: Sequence[Served], defined: Collection[int] | None = None) -> None:
        """`defined` has the numbers of the experiments that are set now. The others end."""
        users: dict[Origin, list[str]] = defaultdict(list)
        for origin, user in lists:
            users[origin].append(user or "")
        now, tally, keys = int(time.time()), _Tally(), OutcomeKeys(self._server.keys)
        enrolled: dict[tuple[Experiment, int], list[str]] = defaultdict(list)
        for origin, some in users.items():
            row, (*_, experiment, arm) = origin.row(), origin.assignment
            listed = ListId(origin.source, origin.generation or 0, row.key())
            tally.add(listed, now // DAY, "lists", len(some))
            if experiment:
                enrolled[experiment, arm] += some
        with self._server.session() as session:
            session.pipeline(*_naming(keys, users), *tally.commands(keys))
            ExperimentCounts(session).enrol(enrolled, now)
            if defined is not None:
                ExperimentCounts(session).end_all_but(defined)

    def stored(self, origins: Sequence[Origin]) -> None:
        """Lists of one placement are being stored. That counts none, but starts its experiment."""
        name, _, current, _ = origins[0].assignment
        with self._server.session() as session:
            session.pipeline(*_naming(OutcomeKeys(session.keys), origins))
            counts = ExperimentCounts(session)
            if current:
                counts.enrol({(current, 0): []}, int(time.time()))
            if name not in PLACEMENTS:  # Or its experiment is the API's `control_share`.
                running = (started.experiment for started in counts.running())
                kept = [each for each in running if each.placement != name or each == current]
                counts.end_all_but([each.number for each in kept])

    def credit(self, events: "Events", snapshot: "Snapshot", listings: ReadListings) -> None:
        """Counts the events that the append behind `snapshot` stored."""
        with self._server.session() as session:
            experiments = ExperimentCounts(session)
            running = experiments.running()
            if not (running or events.served):
                return
            since = min((each.time * 1_000_000 for each in running), default=snapshot.now)
            values = _event_values(session, snapshot, since, listings)
            for started in running:
                experiments.observe(started, snapshot.users, snapshot.histories, values)
            numbered = {each.experiment.number: each.experiment for each in running}
            tally = _credits(events, snapshot, values, numbered)
            session.pipeline(*tally.commands(OutcomeKeys(session.keys)))
            for number, amounts in tally.experiments.items():
                experiments.add(number, amounts)

    def report(self, days: int = USUAL_DAYS) -> DailyReport:
        """Changes no count. The last of the `days` is today."""
        keys, today = OutcomeKeys(self._server.keys), int(time.time()) // DAY
        asked = range(today - days + 1, today + 1)
        with self._server.session() as session:
            wanted = keys.totals, keys.rows, *map(keys.day, asked)
            totals, names, *daily = map(fields, session.pipeline(*(("HGETALL", k) for k in wanted)))
            counted = list(ExperimentCounts(session).read())
        rows = {
            field.removesuffix(":lists"): msgspec.json.decode(row, type=Row)
            for field, row in names.items()
        }
        by_day = {
            day: {rows[key]: counts for key, counts in by_row(stored).items() if key in rows}
            for day, stored in zip(asked, daily, strict=True)
        }
        return report(by_row(totals), by_day, counted)


def _naming(keys: OutcomeKeys, origins: Iterable[Origin]) -> Iterator[Command]:
    for row in map(Origin.row, origins):
        yield "HSET", keys.rows, f"{row.key()}:lists", msgspec.json.encode(row)


class _Tally:
    """Amounts on their way to Redis."""

    def __init__(self) -> None:
        self.totals: dict[tuple[str, str], float] = defaultdict(int)
        self.days: dict[int, dict[tuple[str, str], float]] = defaultdict(lambda: defaultdict(int))
        self.experiments: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(int))

    def add(self, listed: ListId, day: int, measure: str, amount: float = 1) -> None:
        self.totals[f"source:{listed.source}:{listed.generation}", measure] += amount
        if listed.bucket:
            self.totals[listed.bucket, measure] += amount
        if listed.row:
            self.days[day][str(listed.row), measure] += amount
        if listed.experiment:
            self.experiments[listed.experiment][f"{listed.arm}:{measure}"] += amount

    def commands(self, keys: OutcomeKeys) -> Iterator[Command]:
        totals: Amounts = {field: n for field, n in self.totals.items() if field[0] != STRAYS}
        if totals:
            yield count(keys.totals, totals)
        for row, measure in self.totals.keys() - totals.keys():
            yield "HINCRBYFLOAT", keys.totals, f"{row}:{measure}", self.totals[row, measure]
        for day, amounts in self.days.items():
            yield count(keys.day(day), amounts, keys.rows)
            yield "EXPIREAT", keys.day(day), (day + DAYS_KEPT) * DAY


def _credits(
    events: "Events", snapshot: "Snapshot", values: EventValues, running: dict[int, Experiment]
) -> _Tally:
    tally = _Tally()
    for row, at in _newly_stored(events, snapshot):
        if not (listed := read_list_id(events.served[row])):
            tally.totals[STRAYS, "unknown_ids"] += 1
            continue
        position = listed.position(events.names[events.item.item(row)])
        if listed.row and not position:
            tally.totals[STRAYS, "not_in_list"] += 1
            continue
        experiment = running.get(listed.experiment)
        if not experiment or listed.arm >= len(experiment.arms):
            listed = listed._replace(experiment=0)
        elif experiment.arm(events.users[events.user[row]]) != listed.arm:
            tally.experiments[listed.experiment]["crossed"] += 1
        day = snapshot.histories.time.item(at) // (DAY * 1_000_000)
        if values.is_click[at]:
            tally.add(listed, day, "clicks")
            if position:
                tally.days[day][str(listed.row), str(min(position, POSITIONS))] += 1
        elif values.is_purchase[at]:
            tally.add(listed, day, "purchases")
            tally.add(listed, day, "thousandths", round(1000 * values.revenue.item(at)))
        else:
            tally.add(listed, day, "others")
    return tally


def _event_values(
    session: Session, snapshot: "Snapshot", since: int, listings: ReadListings
) -> EventValues:
    """Revenue is worked out for fresh purchases, and their users' others from `since` on."""
    # Here, since it brings in numba, which `status` need not wait for.
    from headrace.data.event_types import standard_types

    histories, owner = snapshot.histories, owners(snapshot.histories.offsets)
    kinds = standard_types(histories.kind)
    is_purchase = kinds == StandardType.PURCHASE
    of_buyers = np.isin(owner, owner[is_purchase & histories.fresh])
    wanted = is_purchase & of_buyers & (histories.fresh | (histories.time >= since))
    quantity = np.where(np.isnan(histories.value), 1, histories.value).clip(0, _LARGEST)
    revenue = wanted * quantity * _prices(session, snapshot, wanted, listings).clip(0, _LARGEST)
    is_click = (kinds == StandardType.CLICK) | (kinds == StandardType.VIEW)
    return EventValues(is_click, is_purchase, revenue)


def _prices(
    session: Session, snapshot: "Snapshot", wanted: Bools, listings: ReadListings
) -> Doubles:
    """The event's own, or else the catalogue's, or else 0."""
    histories, prices = snapshot.histories, np.where(wanted, np.nan, 0)
    if len(histories.price):  # Through text, so that a float32's 19.99 stays 19.99.
        prices[wanted] = histories.price[wanted].astype(str).astype(np.float64)
    if len(lacking := np.flatnonzero(np.isnan(prices))):
        offsets: Longs = lacking.searchsorted(histories.offsets)
        names = read_names(session, snapshot.users, offsets, histories.item[lacking])
        found = dict(zip(names, listings(list(names.values())), strict=True))
        prices[lacking] = [
            number_of(found[key], "price") for key in histories.item[lacking].tolist()
        ]
    return prices


def _newly_stored(events: "Events", snapshot: "Snapshot") -> Iterator[tuple[int, int]]:
    """Each row of `events` that has a list and was stored, and its row in the snapshot."""
    if not events.served:
        return
    histories = snapshot.histories
    fresh = np.flatnonzero(histories.fresh)
    owner = histories.offsets.searchsorted(fresh, "right") - 1
    stored = owner, histories.item[fresh], histories.kind[fresh], histories.time[fresh]
    unmatched: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for at, *event in zip(*(column[::-1].tolist() for column in (fresh, *stored)), strict=True):
        unmatched[tuple(event)].append(at)
    # A history's times are never later than the stamp of their block, or than the present.
    times = np.minimum(events.time, snapshot.revisions[events.user]).clip(max=snapshot.now)
    given = events.user, events.item, events.kind, times
    for row, key in enumerate(zip(*(column.tolist() for column in given), strict=True)):
        if places := unmatched.get(key):
            at = places.pop()
            if row in events.served:
                yield row, at
