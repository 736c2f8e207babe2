"""What a batch does to links: identify events make them, and requests to forget end them."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import structlog

from headrace.arrays import Bools, Longs
from headrace.events.batch import FORGET, Events
from headrace.store.histories.dead_letters import DeadLetters
from headrace.store.histories.suppression import (
    ALWAYS,
    ErasureRecord,
    latest,
    read_erasure_records,
    sent_times,
)
from headrace.store.redis.clock import erasure_stamp
from headrace.store.redis.connection import Session
from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import STEP
from headrace.store.users.aliases import dissolve
from headrace.store.users.forget import ForgetRecord, Requests
from headrace.store.users.links import (
    MAX_ALIASES,
    any_links_command,
    find_linked,
    link_command,
    unlink_command,
)
from headrace.store.users.revisions import drop_orphans, part, renew

log = structlog.get_logger()


class IdentifyEvents:
    """Safe to redo. The caller must `renew` the users in `linked`."""

    def __init__(self, session: Session, keys: KeyNames, dead_letters: DeadLetters) -> None:
        self._session, self._keys, self._dead_letters = session, keys, dead_letters
        self._has_receipts = len(keys.buckets) > 1
        self.linked: list[str] = []
        self.erased: list[str] = []
        """Those who were forgotten because a linked id asked for it."""
        self.forgotten: list[str] = []
        """All whose erasure was new."""

    def carry_out(self, events: Events) -> Events:
        """Makes the links and the erasures, and returns the events without the links."""
        session, keys = self._session, self._keys
        links, requests = events.links(), Requests(events)
        if links.any() or (
            requests.users and (self._has_receipts or session.call(any_links_command(keys)))
        ):
            rows = np.flatnonzero(links | (events.item == FORGET))
            in_order = rows[np.argsort(events.time[rows], kind="stable")].tolist()
            for are_links, run in groupby(in_order, links.__getitem__):
                some = np.array(list(run))
                for start in range(0, len(some), STEP):
                    if are_links:
                        self._link(events, some[start : start + STEP])
                    else:
                        self._follow(events, some[start : start + STEP])
        self.forgotten += requests.carry_out(session, keys, self._dead_letters)
        return events.without_links()

    def _link(self, events: Events, rows: Longs) -> None:
        session, keys = self._session, self._keys
        rows = rows[~self._forgotten_since(events, rows)]
        if not (pairs := _pairs(events, rows)):
            return
        replies = session.pipeline(*(link_command(keys, *pair) for pair in pairs))
        if refused := replies.count(None):
            log.warning(
                "some ids were not linked: the account is full", ids=refused, most=MAX_ALIASES
            )
        self.linked += [alias for alias, _ in pairs]
        # A user may have been forgotten between the check and the link.
        late = zip(pairs, replies, self._forgotten_since(events, rows), strict=True)
        for (alias, _), reply, is_late in late:
            if is_late and reply and reply[1]:
                session.call(unlink_command(keys, [alias]))
                part(session, keys, [alias, reply[0].decode()])
                renew(session, keys, [reply[0].decode()], drop_lists=True)

    def _forgotten_since(self, events: Events, rows: Longs) -> Bools:
        """Which of these links have an end that was forgotten after them."""
        ends = [user for pair in _pairs(events, rows) for user in pair]
        marks, now = self._marks(ends)
        bounds = np.array([(mark.cutoff, mark.asked) for mark in marks], np.int64)
        cutoff, asked = bounds.reshape(-1, 2, 2).max(axis=1).T
        time, sent = events.time[rows], sent_times(events, rows, now)
        # A time in the future says nothing, and a file's row has no other.
        undated = (time > sent) & (events.sent is None or sent <= asked)
        found: Bools = (cutoff != ALWAYS) & ((np.minimum(time, sent) <= latest(cutoff)) | undated)
        return found

    def _follow(self, events: Events, rows: Longs) -> None:
        """The asker's own mark comes last, since it is what shows that a request is done."""
        session, keys = self._session, self._keys
        users = [events.users[user] for user in events.user[rows].tolist()]
        families = find_linked(session, keys, users)
        marks, now = self._marks(users)
        for row, user, mark in zip(rows.tolist(), users, marks, strict=True):
            family = families.get(user, ())
            is_due = bool(family) and Requests(events, {user: row}).is_new(user, mark, now)
            if not self._has_receipts:
                if is_due:
                    self._erase(events, row, user, family, unlink=family)
                continue
            receipt = ForgetRecord(session, keys, user, events.fingerprint[row : row + 1])
            named = receipt.read()
            if named is None and family and not is_due:
                is_due = receipt.is_lost(mark, int(events.time[row]), now)
            linked = family if is_due else ()
            if (
                others := self._erase(events, row, user, [*(named or ()), *linked], linked)
            ) != named:
                receipt.write(others)

    def _erase(
        self, events: Events, row: int, asker: str, ids: Sequence[str], unlink: Sequence[str]
    ) -> list[str]:
        """Those of `ids` who did not ask, and returns them."""
        others = {other: row for other in ids if other != asker}
        requests = Requests(events, others)
        self.forgotten += requests.carry_out(self._session, self._keys, self._dead_letters)
        if unlink:
            dissolve(self._session, self._keys, unlink)
        elif others:
            drop_orphans(self._session, self._keys, [asker, *others])
        self.erased += others
        return list(others)

    def _marks(self, users: Sequence[str]) -> tuple[list[ErasureRecord], int]:
        keys = self._keys
        marks = list(
            map(ErasureRecord.unpack, read_erasure_records(self._session, keys.groups(users)))
        )
        return marks, self._session.call(erasure_stamp(keys))


def _pairs(events: Events, rows: Longs) -> list[tuple[str, str]]:
    """Each link's alias and user."""
    found = zip(events.item[rows].tolist(), events.user[rows].tolist(), strict=True)
    return [(events.names[alias], events.users[user]) for alias, user in found]
