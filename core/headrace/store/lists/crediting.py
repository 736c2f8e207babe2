"""Reads some users' whole histories, applies the rule for credit, and stores what has changed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import msgspec
import numpy as np

from headrace.arrays import Bools, Keys
from headrace.data.catalog import Listing, number_of
from headrace.data.event_types import standard_types
from headrace.outcomes import credit as rule
from headrace.outcomes.attribution import ListId, read_list_id
from headrace.outcomes.credit import PastAction, Rules, Tables, Visits, difference
from headrace.settings.event_types import StandardType
from headrace.store.histories import details
from headrace.store.histories.codec import TRAILER, Records
from headrace.store.histories.names import read_names
from headrace.store.histories.reading import read_commands, read_replies
from headrace.store.lists.counts import admit, enrolling
from headrace.store.redis.clock import TIME, time_from
from headrace.store.redis.keys import gathered
from headrace.store.redis.session import Session, even_if_full, history_revisions, pages
from headrace.store.users.aliases import LinkedIds, find_linked
from headrace.store.users.credits import CLOSED, CreditRecord, Swap, swap_records

ReadListings = Callable[[list[str]], Sequence[Listing | None]]

_KINDS = np.full(len(StandardType), rule.OTHER)
_KINDS[[StandardType.CLICK, StandardType.VIEW]] = rule.CLICK
_KINDS[[StandardType.PURCHASE, StandardType.REFUND]] = rule.PURCHASE, rule.REFUND
_decode, _encode = msgspec.msgpack.Decoder(CreditRecord).decode, msgspec.msgpack.Encoder().encode


def are_sales(kinds: Keys) -> Bools:
    """Which of these types are purchases or refunds."""
    return np.isin(standard_types(kinds), (StandardType.PURCHASE, StandardType.REFUND))


def settle(
    session: Session, rules: Rules, listings: ReadListings, users: Collection[str], horizon: int = 0
) -> None:
    """Safe to redo, and safe beside others who change the same users.

    With a `horizon`, what earlier events add moves to the closed tables.
    """
    for pending in pages(users):
        while pending:
            linked = find_linked(session, pending)
            page = _Page(session, list(dict.fromkeys(linked.get(u, (u,)) for u in pending)))
            swaps = list(page.swaps(rules, listings, horizon))
            using = even_if_full("HSET", session.keys.crediting, "used", 1)
            noting = [using, *enrolling(session.keys, page.active, served=False)] if swaps else []
            replies = session.pipeline(*noting, *swap_records(session, swaps))[len(noting) :]
            pending = [user.decode() for reply in replies for user in reply]
            # No script can check the linked histories in other buckets.
            revisions = history_revisions(session, list(linked)).items()
            pending += [u for u, now in revisions if now != int.from_bytes(page.ends[u], "little")]


class _Page:
    """Some people's histories and records, as they were at one moment."""

    def __init__(self, session: Session, people: list[LinkedIds]) -> None:
        users = list(chain.from_iterable(people))
        self._session, self._people, self._users = session, people, users
        groups = session.keys.groups(users)
        asked = [("HMGET", group.bucket.credits, *group.users) for group in groups]
        *replies, now = session.pipeline(*asked, *read_commands(groups), TIME)
        stored = read_replies(groups, replies[len(groups) :])
        packed = zip(users, gathered(groups, replies[: len(groups)]), strict=True)
        self._events = Records.decode(users, stored, time_from(session, now))
        self.ends = {user: own[-TRAILER:] for user, own in zip(users, stored, strict=True)}
        self._packed = {user: own or b"" for user, own in packed}
        self._records = {u: _decode(p) if p else CreditRecord() for u, p in self._packed.items()}
        self._prices: dict[str, dict[str, float]] = {user: {} for user in users}
        self.active: dict[tuple[int, int], list[str]] = defaultdict(list)
        """By experiment and arm, the users whose swaps change its figures."""

    def swaps(self, rules: Rules, listings: ReadListings, horizon: int) -> Iterator[Swap]:
        start = min((each.start for each in rules.experiments.values()), default=2**62)
        actions, visits = self._read(start, listings)
        if wanted := _needing_room(chain.from_iterable(actions.values())):
            rules = rules._replace(admitted=admit(self._session, wanted))

        def added(person: LinkedIds, horizon: int) -> dict[str, Tables]:
            since = {u: max(rules.since, self._records[u].since, horizon) for u in person}
            own = chain.from_iterable(actions[user] for user in person)
            return rule.credit(own, {user: visits[user] for user in person}, since, rules)

        for person in self._people:
            whole = added(person, 0) if person[0] in visits else {}
            kept = added(person, horizon) if whole and horizon else whole
            for user in person:
                old, tables = self._records[user], kept.get(user, {})
                if not (tables or self._packed[user] or whole.get(user)):
                    continue
                changes = difference(tables, old.tables)
                for number, experiment in rules.experiments.items():
                    if f"experiment:{number}" in changes:
                        self.active[number, experiment.arm(user)].append(user)
                closed = difference(whole.get(user, {}), tables)
                changes |= {CLOSED + name: table for name, table in closed.items()}
                since = max(old.since, horizon)
                if user not in visits or not visits[user].events.searchsorted(since):
                    since = 0  # The earlier events are gone.
                record = CreditRecord(tables, since, self._prices[user])
                if record != old or changes:
                    new = _encode(record) if tables or since else b""
                    yield user, self.ends[user], self._packed[user], new, _encode(changes)

    def _read(
        self, start: int, listings: ReadListings
    ) -> tuple[dict[str, list[PastAction]], dict[str, Visits]]:
        """Leaves out the people who have no `list`, and no event from the time `start` on."""
        events, owner, times = self._events, self._events.owners(), self._events.times()
        texts = details.texts(events.data, events.text_spans)
        kinds = _KINDS[standard_types(events.kind)]
        kinds[(kinds == rule.PURCHASE) & (events.value < 0)] = rule.REFUND
        has_list = np.zeros(len(kinds), np.bool_)
        has_list[list(texts["served"])] = True
        person = np.repeat(np.arange(len(self._people)), list(map(len, self._people)))
        is_wanted = np.isin(person, person[owner[has_list | (times >= start)]])
        is_plain_click, visits = (kinds == rule.CLICK) & ~has_list, {}
        for at, bounds in enumerate(pairwise(events.offsets.tolist())):
            if is_wanted[at]:
                own = times[slice(*bounds)]
                clicks = own[is_plain_click[slice(*bounds)]]
                visits[self._users[at]] = Visits(np.sort(own), np.sort(clicks))
        is_sale = are_sales(events.kind)
        chosen = (has_list | is_sale) & is_wanted[owner]
        actions: dict[str, list[PastAction]] = {user: [] for user in visits}
        if not len(rows := np.flatnonzero(chosen)):
            return actions, visits

        offsets = rows.searchsorted(events.offsets)
        names = read_names(self._session, self._users, offsets, events.item[rows])
        of_buyers = np.isin(person[owner[rows]], person[owner[is_sale]])
        items = [names[key] for key in set(events.item[rows[of_buyers]].tolist())]
        catalog = dict(zip(items, listings(items), strict=True))
        prices = details.numbers(events.data, events.text_spans).get("price")
        columns = owner, times, kinds, events.fingerprint, events.item, events.value
        for row, at, time, kind, fingerprint, key, value in zip(
            rows.tolist(), *(column[rows].tolist() for column in columns), strict=True
        ):
            user, item, served = self._users[at], names[key], texts["served"].get(row)
            listing, currency = catalog.get(item), texts["currencies"].get(row, "")
            price = np.nan if prices is None else prices.item(row)
            if kind == rule.PURCHASE and price != price:
                known = self._records[user].prices
                price = known.get(str(fingerprint), number_of(listing, "price"))
                self._prices[user][str(fingerprint)], currency = price, ""
            product = f"group:{listing.group}" if listing and listing.group else f"item:{item}"
            listed = (False, None, None) if served is None else _place(served, item)
            amount = None if value != value else value, price, currency
            labels = texts["orders"].get(row, ""), texts["storefronts"].get(row, "")
            what = time, kind, fingerprint, user, item, product
            actions[user].append(PastAction(*what, *listed, *amount, *labels))
        return actions, visits


@lru_cache(20_000)
def _place(served: str, item: str) -> tuple[bool, ListId | None, int | None]:
    listed = read_list_id(served)
    return True, listed, listed.position(item) if listed else None


def _needing_room(actions: Iterator[PastAction]) -> set[str]:
    """The names under which these would be counted. Anybody can make them up."""
    names = set[str]()
    for listed, storefront in {(action.listed, action.storefront) for action in actions}:
        if listed:
            names.update((rule.source_row(listed), str(listed.row)))
        if storefront:
            names.add("@" + storefront)
    return names - {"0"}
