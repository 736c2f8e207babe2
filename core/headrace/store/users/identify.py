"""What a batch does to links: identify events make them, and requests to forget end them."""

from itertools import groupby

import numpy as np
import structlog

from headrace.arrays import Bools, Longs
from headrace.events.batch import Events, InputRows
from headrace.store.histories.dead_letters import DeadLetters
from headrace.store.histories.suppression import (
    ALWAYS,
    latest,
    read_erasure_records,
    sent_times,
)
from headrace.store.redis.clock import read_time
from headrace.store.redis.session import Session, pages
from headrace.store.users.aliases import MAX_ALIASES, add_links, drop_orphans, find_linked, unlink
from headrace.store.users.forget import ForgetRequests, Receipt

log = structlog.get_logger()


class IdentifyEvents:
    """Safe to redo. The caller must `renew` the users in `linked`."""

    def __init__(self, session: Session, dead_letters: DeadLetters) -> None:
        self._session, self._dead_letters = session, dead_letters
        self.linked: list[str] = []
        self.erased: list[str] = []
        """Those who were forgotten because a linked id asked for it."""
        self.forgotten: list[str] = []
        """All whose erasure was new."""

    def carry_out(self, events: Events) -> None:
        """Makes the links and the erasures, in order of time and then of arrival."""
        links, forgets = events.links, events.forgets
        time = np.append(links.time, forgets.time)
        order = np.lexsort((np.append(links.places(), forgets.places()), time)).tolist()
        for are_links, run in groupby(order, lambda row: row < len(links)):
            for some in map(np.array, pages(list(run))):
                if are_links:
                    self._link(links, some)
                else:
                    self._erase_linked(events, some - len(links))
        requests = ForgetRequests(events)
        self.forgotten += requests.carry_out(self._session, self._dead_letters)

    def _link(self, links: InputRows, rows: Longs) -> None:
        session = self._session
        rows = rows[~self._forgotten_since(links, rows)]
        if not (pairs := _pairs(links, rows)):
            return
        replies = add_links(session, pairs)
        if refused := replies.count(None):
            log.warning(
                "some ids were not linked: the account is full", ids=refused, most=MAX_ALIASES
            )
        self.linked += [alias for alias, _ in pairs]
        # A user may have been forgotten between the check and the link.
        late = zip(pairs, replies, self._forgotten_since(links, rows), strict=True)
        for (alias, _), reply, is_late in late:
            if is_late and reply and reply[1]:
                unlink(session, [alias], reply[0].decode())

    def _forgotten_since(self, links: InputRows, rows: Longs) -> Bools:
        """Which of these links have an end that was forgotten after them."""
        ends = [user for pair in _pairs(links, rows) for user in pair]
        erasures, now = read_erasure_records(self._session, ends), read_time(self._session)
        bounds = np.array([erasure.bounds() for erasure in erasures], np.int64)
        cutoff, asked = bounds.reshape(-1, 2, 2).max(axis=1).T
        time, sent = links.time[rows], sent_times(links, rows, now)
        # A date in the future is wrong. Such a link goes by when it was sent, and one from a file,
        # which has no such time, counts as earlier than the erasure.
        undated = (time > sent) & (links.sent is None or sent <= asked)
        found: Bools = (cutoff != ALWAYS) & ((np.minimum(time, sent) <= latest(cutoff)) | undated)
        return found

    def _erase_linked(self, events: Events, rows: Longs) -> None:
        """The asker's own erasure comes last, since it is what shows that a request is done."""
        session, forgets = self._session, events.forgets
        users = [forgets.users[user] for user in forgets.user[rows].tolist()]
        linked = find_linked(session, users)
        erasures, now = read_erasure_records(session, users), read_time(session)
        for row, user, erasure in zip(rows.tolist(), users, erasures, strict=True):
            receipt = Receipt(session, user, forgets.fingerprint[row : row + 1])
            named, linked_ids = receipt.read(), linked.get(user, ())
            is_due = linked_ids and (
                ForgetRequests(events, {user: [row]}).is_new(user, erasure, now)
                or (named is None and receipt.is_lost(erasure, int(forgets.time[row]), now))
            )
            ending = linked_ids if is_due else ()
            others = {other: [row] for other in (*(named or ()), *ending) if other != user}
            self.forgotten += ForgetRequests(events, others).carry_out(session, self._dead_letters)
            if ending:
                unlink(session, ending)
            elif others:
                drop_orphans(session, [user, *others])
            self.erased += others
            if list(others) != named:
                receipt.write(list(others))


def _pairs(links: InputRows, rows: Longs) -> list[tuple[str, str]]:
    """Each link's alias and user."""
    found = zip(links.item[rows].tolist(), links.user[rows].tolist(), strict=True)
    return [(links.names[alias], links.users[user]) for alias, user in found]
