"""Counts of the lists that were served, and of the events that they led to."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from headrace.outcomes.amounts import Exchange
from headrace.outcomes.attribution import ListId, Origin, Row
from headrace.outcomes.credit import TOTALS, Rules, source_row
from headrace.outcomes.experiments import Experiment
from headrace.outcomes.rates import DAY, Counts, by_row
from headrace.outcomes.report import DailyReport, report
from headrace.settings.connections import StoreSettings
from headrace.store.histories.suppression import HORIZON
from headrace.store.lists.counts import MOST_STOREFRONTS, admit, enrolling, fields, read_counted
from headrace.store.redis.clock import read_time
from headrace.store.redis.connection import Server
from headrace.store.redis.session import Command, Session, even_if_full, scan_hash, scan_users
from headrace.store.users.credits import (
    DAYS_KEPT,
    marking_due,
    no_longer_due,
    read_tables,
    some_due,
)

if TYPE_CHECKING:
    from headrace.events.batch import Events
    from headrace.store.histories.snapshot import Snapshot
    from headrace.store.lists.crediting import ReadListings

USUAL_DAYS = 30
_USERS_A_STEP, _REST, _IDLE_SECONDS = 200, 5, 1
"""After crediting some users, a worker gives its batches `_REST` times as long as that took."""
_REPORT_SECONDS = 3
"""How long a report first credits the users who are due."""

Served = tuple[Origin, str | None]
"""A list's origin and its user."""


class Outcomes:
    def __init__(
        self,
        server: Server,
        settings: StoreSettings,
        listings: "ReadListings",
        experiments: Callable[[], Sequence[Experiment]],
    ) -> None:
        self._server, self._keys, self._settings = server, server.keys, settings
        self._listings, self._read_experiments = listings, experiments
        self._experiments: tuple[bytes | None, Sequence[Experiment]] = None, ()
        """With the stamp of the placements that they were read from."""
        self._due_at = 0.0

    def served(self, lists: Sequence[Served]) -> None:
        users: dict[Origin, list[str]] = defaultdict(list)
        for origin, user in lists:
            users[origin].append(user or "")
        today, keys, counts = int(time.time()) // DAY, self._keys, Counter[tuple[str, str]]()
        day = f"{keys.outcomes}:day:{today}"
        enrolled: dict[tuple[int, int], list[str]] = defaultdict(list)
        with self._server.session() as session:
            named = {"@" + each.storefront: each.established for each in users if each.storefront}
            storefronts = admit(session, filter(named.get, named), MOST_STOREFRONTS)
            storefronts |= admit(session, named.keys() - storefronts)
            for origin, some in users.items():
                source = source_row(ListId(origin.source, origin.generation or 0))
                storefront = "@" + origin.storefront
                row = f"{origin.row().key()}{storefront if storefront in storefronts else ''}"
                counts.update({(keys.outcomes, source): len(some), (day, row): len(some)})
                if experiment := origin.assignment.experiment:
                    enrolled[experiment.number, origin.assignment.arm] += some
            session.pipeline(
                *self._naming(users),
                *(("HINCRBYFLOAT", key, f"{row}:lists", n) for (key, row), n in counts.items()),
                ("EXPIREAT", day, (today + DAYS_KEPT) * DAY),
                *enrolling(keys, enrolled, served=True),
            )

    def stored(self, origins: Sequence[Origin]) -> None:
        """Lists of these origins are being stored. That counts none, but gives their rows names."""
        self._server.pipeline(*self._naming(origins))

    def begin(self) -> None:
        """Notes, once, up to when an earlier version has counted the events."""
        keys, last = self._keys, ("HGET", self._keys.state, "stamp")
        asked = ("HKEYS", keys.outcomes), ("EXISTS", keys.earlier_experiments), last
        measures, any_experiments, stamp = self._server.pipeline(*asked)
        if any_experiments or not all(each.endswith(b":lists") for each in measures):
            self._server.call(even_if_full("HSETNX", keys.crediting, "since", int(stamp or 0) + 1))

    def restored(self) -> None:
        """Notes that the lists since the backup's last write are lost, unlike their events."""
        self.begin()
        asked = ("HGET", self._keys.state, "stamp"), ("EXISTS", self._keys.outcomes)
        stamp, any_lists = self._server.pipeline(*asked)
        if stamp and any_lists:
            gap = b"gap:" + stamp, read_time(self._server)
            self._server.call(("HSET", self._keys.crediting, *gap))

    def credit(self, events: "Events", snapshot: "Snapshot") -> None:
        """Follows the append behind `snapshot`. Safe to redo.

        It marks the batch's users as due, and credits some of all who are. So a backlog of events
        is not slowed much, and a busy user's history is read once for many batches.
        """
        is_time = (started := time.monotonic()) >= self._due_at
        if not (events.total or is_time):
            return
        with self._server.session() as session:
            rules, is_used = self._rules(session)
            users = _affected(events, rules, is_used)
            if is_used and (events.links or events.forgets) and snapshot.joined:
                users.update(snapshot.joined.users)
            if users:
                using = even_if_full("HSET", self._keys.crediting, "used", 1)
                session.pipeline(using, *marking_due(session, list(users)))
            if is_time:
                is_more = (is_used or users) and self._settle_some(session, rules)
                now = time.monotonic()
                self._due_at = now + (_REST * (now - started) if is_more else _IDLE_SECONDS)

    def affected(self, events: "Events") -> set[str]:
        """The users whom `recount` needs once these events are loaded."""
        with self._server.session() as session:
            return _affected(events, *self._rules(session))

    def recount(self, users: Collection[str] | None = None) -> None:
        """Makes the figures what the stored events give: those of `users`, or of everybody."""
        with self._server.session() as session:
            rules, is_used = self._rules(session)
            if users or (users is None and (is_used or rules.experiments)):
                self.begin()
                rules, _ = self._rules(session)
                for page in [users] if users else scan_users(session):
                    self._settle(session, rules, page)

    def close(self, horizon: int) -> None:
        """Keeps what the events before `horizon` have earned, since they are about to go."""
        with self._server.session() as session:
            rules, _ = self._rules(session)
            hashes = (key for b in self._keys.buckets for key in (b.credits_due, b.credits))
            for rows in scan_hash(session, *hashes):
                self._settle(session, rules, [user.decode() for user, _ in rows], horizon)

    def report(self, days: int = USUAL_DAYS, storefront: str = "") -> DailyReport:
        """The last of the `days` is today. A `storefront` narrows the placements and the days."""
        keys, now, settings = self._keys, time.time(), self._settings
        asked = range(int(now) // DAY - days + 1, int(now) // DAY + 1)
        with self._server.session() as session:
            (rules, _), stop = self._rules(session), time.monotonic() + _REPORT_SECONDS
            while time.monotonic() < stop and self._settle_some(session, rules):
                pass
            waiting = sum(session.pipeline(*(("HLEN", b.credits_due) for b in keys.buckets)))
            wanted = keys.outcomes, keys.outcome_rows, *(f"{keys.outcomes}:day:{d}" for d in asked)
            totals, names, *daily = map(fields, session.pipeline(*(("HGETALL", k) for k in wanted)))
            tables = read_tables(session, [TOTALS, *(f"day:{day}" for day in asked)])
            counted = list(read_counted(session, self._experiments[1]))
            horizon = session.call(("HGET", keys.buckets[0].erasures, HORIZON))

        def named(rows: dict[str, Counts]) -> Iterator[tuple[Row, Counts]]:
            for row, counts in rows.items():
                key, _, own = row.partition("@")
                if storefront in ("", own) and (name := names.get(f"{key}:lists")):
                    yield msgspec.json.decode(name, type=Row), counts

        by_day = {
            day: named(by_row(lists, tables[f"day:{day}"]))
            for day, lists in zip(asked, daily, strict=True)
        }
        exchange = Exchange(settings.currency or "", {"": 1, **settings.currency_rates})
        marks = rules.gaps, max(rules.since, int(horizon or 0)), waiting
        return report(by_row(totals, tables[TOTALS]), by_day, counted, exchange, *marks, now)

    def _rules(self, session: Session) -> tuple[Rules, bool]:
        """Also tells whether anybody may have a credit record. If not, a batch costs little."""
        noted, stamp = session.pipeline(
            ("HGETALL", self._keys.crediting), ("HGET", self._keys.state, "placements")
        )
        if stamp != self._experiments[0]:
            self._experiments = stamp, self._read_experiments()
        marks = {name: int(value) for name, value in fields(noted).items()}
        since = marks.get("since", 0)
        experiments = {
            each.number: replace(each, start=since) if each.from_release and since else each
            for each in self._experiments[1]
        }
        gaps = sorted((int(name[4:]), end) for name, end in marks.items() if name[:4] == "gap:")
        window = round(self._settings.credit_days * DAY * 1e6)
        return Rules(window, experiments, gaps, since), "used" in marks

    def _settle(
        self, session: Session, rules: Rules, users: Collection[str], horizon: int = 0
    ) -> None:
        # Here, since it brings in numba, which `status` need not wait for.
        from headrace.store.lists.crediting import settle

        settle(session, rules, self._listings, users, horizon)

    def _settle_some(self, session: Session, rules: Rules) -> bool:
        """Credits some of those who are due, and says whether there were any."""
        if due := some_due(session, _USERS_A_STEP):
            self._settle(session, rules, due)
            session.pipeline(*no_longer_due(session, due))
        return bool(due)

    def _naming(self, origins: Iterable[Origin]) -> Iterator[Command]:
        for row in map(Origin.row, origins):
            yield "HSET", self._keys.outcome_rows, f"{row.key()}:lists", msgspec.json.encode(row)


def _affected(events: "Events", rules: Rules, is_used: bool) -> set[str]:
    """The users whose credit these events may change."""
    if not (events.served or is_used or rules.experiments):
        return set()
    from headrace.store.lists.crediting import are_sales

    rows = are_sales(events.kind) & (is_used or bool(events.served))
    rows[list(events.served)] = True
    for each in rules.experiments.values():
        rows |= (events.time >= each.start) & (events.time < (each.end or 2**63 - 1))
    users = (events.users[at] for at in set(events.user[rows].tolist()))
    return set(chain(users, events.links.users if is_used else ()))
