"""Makes lists. Requests that come together share one read of Redis and one call of the engine."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat
from typing import Generic, TypeVar

import numpy as np

from headrace.answers import Cause, Entry, ItemList, Why
from headrace.arrays import name_key
from headrace.client.requests import CursorOptions, ListOptions
from headrace.conditions.columns import FIELDS, PLAIN_NUMBER, spelt, value_of
from headrace.data.catalog import Attribute, Listing
from headrace.data.histories import Histories, visit
from headrace.data.lists import TRENDING
from headrace.data.query import Query
from headrace.events.edits import LABEL_NAME
from headrace.outcomes.attribution import Given, Origin, list_id, source_name
from headrace.outcomes.experiments import Assignment
from headrace.ranking.catalog_index import CatalogIndex
from headrace.ranking.rules.storefronts import is_established
from headrace.settings import Settings
from headrace.store.histories.codec import concatenated
from headrace.store.lists.outcomes import Served
from headrace.store.samples import SERVED
from headrace_stream.api.auth import Access
from headrace_stream.api.cursors import FIRST_PAGE, Cursor
from headrace_stream.api.privacy import without_history
from headrace_stream.api.redis_breaker import RedisBreaker


@dataclass(slots=True)
class ListRequest:
    options: ListOptions
    query: Query
    user: str | None = None
    items: Sequence[str] = ()
    """The page's item or the cart. They count as the newest events of the user, if there is one."""
    access: Access = Access.READ
    assignment: Assignment | None = None
    """None for a list that is counted nowhere."""
    fields: tuple[str, ...] = ()
    """The catalogue's fields that each entry shows."""
    cursor: Cursor = FIRST_PAGE

    def given(self) -> Given:
        if self.query.candidates is not None:
            return "candidates"
        return "items" if self.items else "user" if self.user else "nothing"

    def is_monitored(self) -> bool:
        """Cold start and coverage are measured on first pages of `for-you`, from the whole site."""
        query = self.query
        chosen = query.placement == "for-you" and query.seen != "only" and query.candidates is None
        return chosen and self.options.track and not query.shown and bool(self.user or self.items)


class ListService:
    def __init__(self, breaker: RedisBreaker, settings: Settings) -> None:
        self._breaker, self._live, self._settings = breaker, breaker.live, settings
        self.served: list[Served] = []
        """The lists that are yet to be counted."""
        self._users, self._visits = MicroBatcher(self.for_users), MicroBatcher(self.for_visits)

    def submit(self, request: ListRequest) -> asyncio.Future[ItemList]:
        return (self._users if request.user else self._visits).submit(request)

    def for_users(self, requests: list[ListRequest]) -> list[ItemList]:
        return self.answer(requests, *self.histories_for(requests))

    def for_visits(self, requests: list[ListRequest]) -> list[ItemList]:
        """For requests with no user. It does not need Redis."""
        return self.answer(requests, *_visits(requests))

    def histories_for(self, requests: list[ListRequest]) -> tuple[Histories, int, list[int]]:
        """With the time and their revisions. While Redis is down, every user is a visitor."""
        snapshot = self._breaker.read([request.user or "" for request in requests])
        if snapshot is None:
            return _visits(requests)
        histories, now = snapshot.histories, snapshot.now
        if any(request.items for request in requests):
            histories = _followed_by(histories, [request.items for request in requests], now)
        return histories, now, snapshot.revisions.tolist()

    def title(self, item: str) -> str:
        listing = self._live.engine.listing(item)
        return listing.title if listing else ""

    def answer(
        self, requests: list[ListRequest], histories: Histories, now: int, revisions: list[int]
    ) -> list[ItemList]:
        engine, breaker = self._live.engine, self._breaker
        queries = [request.query for request in requests]
        lists = engine.recommend(histories, queries, now, self._live.plans)
        generation, promotion, seconds = self._live.generation, self._live.promotion, now // 10**6
        titled = len(self._live.catalog) > 0
        lengths, fell_back = lists.lengths.tolist(), (lists.sources == TRENDING).tolist()
        rows, scores = lists.rows.tolist(), lists.scores.astype(np.float64).round(6).tolist()
        name_of, degraded, answers, served = lists.names.__getitem__, breaker.degraded, [], []
        for at, request in enumerate(requests):
            length, query = lengths[at], request.query
            source = source_name(query.placement, query.seen, fell_back[at])
            items = list(map(name_of, rows[at][:length]))
            titles = map(self.title, items) if titled else repeat("")
            entries = list(map(Entry, items, scores[at], titles))
            answer = ItemList(entries, source, generation, promotion, revisions[at], seconds)
            answer.degraded = degraded
            if request.fields:
                engine = self._live.engine
                for entry in entries:
                    entry.fields = fields_of(
                        engine.catalog, engine.listing(entry.item), request.fields
                    )
            if request.options.explain and items:
                self._explain(request, entries, histories.of_user(at), now)
            if isinstance(request.options, CursorOptions) and length == query.k:
                answer.cursor = request.cursor.after(list(map(name_key, items)))
            if request.options.track and request.assignment:
                origin = Origin(source, generation, request.assignment, request.given())
                if storefront := query.storefront:
                    established = is_established(engine.site, storefront, now)
                    origin = origin._replace(storefront=storefront, established=established)
                answer.list = list_id(origin, items)
                if request.assignment.experiment:
                    answer.variant = request.assignment.served
                served.append((origin, request.user))
            answers.append(answer)
        monitored = [at for at, request in enumerate(requests) if request.is_monitored()]
        breaker.monitor.record_lists(SERVED, engine, lists, histories, monitored, breaker.up)
        self.served += served
        return answers

    def _explain(
        self, request: ListRequest, entries: list[Entry], history: Histories, now: int
    ) -> None:
        engine, query = self._live.engine, request.query
        found = engine.explain(history, 0, [entry.item for entry in entries], now, query)
        parts = engine.scorers.of(query.placement).by_part
        personal = {name for name, signal in parts.items() if signal.personal} | {"ignored"}
        for entry, reasons in zip(entries, found, strict=True):
            causes = [Cause(item, weight, self.title(item)) for item, weight in reasons.because]
            # A pinned or an explored entry takes its score from its place in the list.
            total = sum(reasons.signals.values())
            if reasons.signals and not math.isclose(total, entry.score, rel_tol=1e-4, abs_tol=1e-3):
                reasons.signals["position"] = entry.score - total
            why = Why(reasons.text, reasons.signals, causes)
            if request.user and request.access < Access.HISTORY:
                why = without_history(why, reasons.is_personal, personal)
            entry.reasons = why


def fields_of(
    catalog: CatalogIndex, listing: Listing | None, names: tuple[str, ...]
) -> dict[str, Attribute]:
    found = ((name, value_of(listing, name)) for name in names)
    return {name: _typed(catalog, name, value) for name, value in found if value is not None}


def _typed(catalog: CatalogIndex, name: str, value: Attribute) -> Attribute:
    """A CSV file gives only text, but an attribute has one type whatever its source."""
    if isinstance(value, float):
        return spelt(value) if _is_label(name) else value
    if not isinstance(value, str) or name in FIELDS:
        return value
    if PLAIN_NUMBER.fullmatch(value) and not _is_label(name):
        column = catalog.column(name)
        return float(value) if column.has_number or not column.has_text else value
    return _TRUTHS.get(value, value)


_is_label = lru_cache(1024)(LABEL_NAME.search)
_TRUTHS = {
    case(str(truth)): truth for truth in (True, False) for case in (str.lower, str.upper, str)
}


def _visits(requests: list[ListRequest]) -> tuple[Histories, int, list[int]]:
    now = time.time_ns() // 1000
    return concatenated([visit(each.items, now) for each in requests]), now, [0] * len(requests)


def _followed_by(histories: Histories, items: list[Sequence[str]], now: int) -> Histories:
    """Each user's history, followed by their own items as a visit."""
    pairs = ((histories.of_user(user), visit(own, now)) for user, own in enumerate(items))
    both = concatenated([part for pair in pairs for part in pair])
    return replace(both, offsets=both.offsets[::2].copy(), left_out=histories.left_out)


Question = TypeVar("Question")
Answer = TypeVar("Answer")


_MOST_GATHERED = 48
_QUIET_TURNS = 2
"""A request is read in one turn of the event loop, and submitted only in the next."""


class MicroBatcher(Generic[Question, Answer]):
    """Collects requests for as long as more keep coming, and then answers them in one call.

    A call's fixed cost is that of ten lists. It never sleeps, so a lone request is not delayed.
    """

    def __init__(self, answer_all: Callable[[list[Question]], list[Answer]]) -> None:
        self._answer_all = answer_all
        self._waiting: list[tuple[Question, asyncio.Future[Answer]]] = []

    def submit(self, question: Question) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._gather, loop, 0, 0)
        future = loop.create_future()
        self._waiting.append((question, future))
        return future

    def _gather(self, loop: asyncio.AbstractEventLoop, before: int, quiet: int) -> None:
        count = len(self._waiting)
        quiet = quiet + 1 if count == before else 0
        if quiet < _QUIET_TURNS and count < _MOST_GATHERED:
            loop.call_soon(self._gather, loop, count, quiet)
            return
        waiting, self._waiting = self._waiting, []
        if waiting := [each for each in waiting if not each[1].cancelled()]:
            self._settle(waiting)

    def _settle(self, waiting: list[tuple[Question, asyncio.Future[Answer]]]) -> None:
        """After a failure each half is tried again, so that only the request at fault fails."""
        try:
            answers = self._answer_all([question for question, _ in waiting])
        except Exception as error:
            if half := len(waiting) // 2:
                self._settle(waiting[:half])
                self._settle(waiting[half:])
            else:
                waiting[0][1].set_exception(error)
        else:
            for (_, future), answer in zip(waiting, answers, strict=True):
                future.set_result(answer)
