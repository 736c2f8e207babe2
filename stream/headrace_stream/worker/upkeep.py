"""Keeping stored lists fresh in a process's spare time: which are due, and when to work on them."""

import math
import time
from itertools import chain, compress

import numpy as np
import structlog

from headrace.arrays import Bools
from headrace.data.histories import SECOND
from headrace.errors import HeadraceError
from headrace.ranking.pipeline import kept_out
from headrace.store.lists.documents import StoredList, parse_list
from headrace.store.lists.sweeps import Page, Sweeps
from headrace_stream.monitoring.monitor import REMAKE_CAUSES, Counters
from headrace_stream.worker.remake import Found, Remaker

log = structlog.get_logger()

WATCH_SECONDS = 1.0
"""How often a process that has nothing to do looks for a change."""
_SOME_LOAD, _BUSY_LOAD = 0.0005, 0.2
"""Shares of about the last second that went to events."""
MISSING, WITHDRAWN, OUTDATED, STALE = REMAKE_CAUSES


class Upkeep:
    """Call `work` from the engine's thread, whenever no event waits and `pause` has passed."""

    def __init__(self, remaker: Remaker, share: float, counters: Counters) -> None:
        self._remaker, self._share, self._counters = remaker, share, counters
        self._store, self._live = remaker.store, remaker.live
        self._sweeps = Sweeps(self._store.server)
        self._work_at = time.monotonic() + WATCH_SECONDS
        self._rest_until = self._load = self._load_at = 0.0
        self._withdrawn: Bools = np.zeros((0, 0), np.bool_)
        """By arm of the stored placement, and by row: the items that no list may hold now."""
        counters.ages.observe_all((), np.zeros(0))  # Or Prometheus would miss the first sweep.
        self._model: tuple[int, int] | None = None
        """The promotion, and the stamp up to which lists are outdated."""
        self._outdated_until = 0
        """That stamp's second or, if that was yet to come, when this process first saw it."""

    def pause(self) -> float:
        return max(self._work_at - time.monotonic(), 0) if self._share else WATCH_SECONDS

    def note_batch(self, began: float) -> None:
        """A batch of events has just ended."""
        now = time.monotonic()
        self._load, self._load_at = self._load_as_of(now) + now - began, now

    def _load_as_of(self, now: float) -> float:
        return self._load * math.exp(self._load_at - now)

    def work(self) -> None:
        """At most one page of users. After a routine one it rests, to keep to its share.

        While events come, one may be waiting, so pages are short. A busy process rests after an
        urgent page too.
        """
        load = self._load_as_of(began := time.monotonic())
        try:
            self._watch()
            if began >= self._rest_until and not self._live.store_lost:
                page = self._sweeps.take(short=load > _SOME_LOAD)
                if page:
                    self._work_on(page, self._outdated_until)
                if load > _BUSY_LOAD or not (page and page.is_urgent):
                    self._rest_until = began + (time.monotonic() - began) / self._share
            pause = max(self._rest_until - time.monotonic(), self._sweeps.pause())
        except HeadraceError as error:  # An outage is left for the batches to report.
            log.warning("Stored lists were not remade; trying again", reason=str(error))
            pause = WATCH_SECONDS
        pause = WATCH_SECONDS if self._live.store_lost else min(pause, WATCH_SECONDS)
        self._work_at = time.monotonic() + pause
        self._counters.remake_seconds += time.monotonic() - began

    def _watch(self) -> None:
        """Hurries the sweeps after a change. At the start, anything may have changed."""
        outdated_until = self._sweeps.outdated_until()  # First, so that the engine has its cause.
        self._live.catch_up()
        model = self._live.promotion, outdated_until
        if not self._model or outdated_until != self._model[1]:
            self._outdated_until = min(outdated_until // SECOND, self._store.seconds())
        has_changed, self._model = model != self._model, model
        has_changed |= self._follow_withdrawn()
        if has_changed:
            self._sweeps.hurry()
            self._rest_until = 0

    def _follow_withdrawn(self) -> bool:
        """Gives whether there are new ones."""
        placement, site, now = (
            self._remaker.placement,
            self._live.engine.site,
            time.time_ns() // 1000,
        )
        placement.follow(self._live.placements)
        before = self._withdrawn
        self._withdrawn = np.stack([kept_out(site, query, now) for query in placement.arms])
        return self._withdrawn.shape != before.shape or bool((self._withdrawn > before).any())

    def _hold_withdrawn(self, listed: dict[str, StoredList]) -> list[bool]:
        """By list: whether it has an item that its user's arm no longer lets through."""
        names = [old.names() for old in listed.values()]
        items = list(set(chain.from_iterable(names)))
        rows = self._live.engine.items.ids.rows_of(items)
        gone = [set(compress(items, (out[rows] & (rows >= 0)).tolist())) for out in self._withdrawn]
        arms = self._remaker.placement.arms_of(list(listed)).tolist()
        return [not gone[arm].isdisjoint(own) for arm, own in zip(arms, names, strict=True)]

    def _work_on(self, page: Page, outdated_until: int) -> None:
        users, remaker = page.users, self._remaker
        if page.is_retaken and remaker.topic:  # A list may be in Redis and not on the topic.
            remaker.topic.mirror(users, {})
        found: Found = dict(zip(users, map(parse_list, self._store.lists.read(users)), strict=True))
        listed = {user: old for user, old in found.items() if old}
        # A list that a wrong clock dated far ahead is as stale as an old one.
        ages = np.abs(page.time - np.array([old.time for old in listed.values()], np.float64))
        absences = page.time - np.array([old.revision for old in listed.values()]) / SECOND
        self._counters.ages.observe_all((), ages)
        stale = remaker.staleness.are_stale(ages, absences).tolist()
        withdrawn = self._hold_withdrawn(listed)
        causes = {
            user: cause
            for (user, old), is_stale, holds in zip(listed.items(), stale, withdrawn, strict=True)
            if (cause := WITHDRAWN if holds else self._cause(old, is_stale, outdated_until))
        }
        # An engine that has had no refit knows nothing of an import.
        if page.has_room and self._live.generation is not None:
            without_list = [user for user in found if user not in listed]
            causes |= dict.fromkeys(
                self._store.lists.recently_active(without_list, page.time), MISSING
            )
        if causes:
            exploring = {user for user, cause in causes.items() if cause == STALE}
            published = remaker.remake({user: found[user] for user in causes}, page.time, exploring)
            self._counters.remade.update(compress(causes.values(), published.stored))
        self._sweeps.finish(page)

    def _cause(self, old: StoredList, is_stale: bool, outdated_until: int) -> str | None:
        if old.promotion < self._live.promotion or old.time <= outdated_until:
            return OUTDATED
        return STALE if is_stale else None
