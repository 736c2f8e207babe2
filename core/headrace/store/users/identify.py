"""What a batch does to links: identify events make them, and requests to forget end them."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import structlog

from headrace.arrays import Bools, Longs
from headrace.events.batch import Events, InputRows
from headrace.store.histories.dead_letters import DeadLetters
from headrace.store.histories.suppression import (
    ALWAYS,
    ErasureRecord,
    latest,
    read_erasure_records,
    sent_times,
)
from headrace.store.redis.clock import read_time
from headrace.store.redis.session import Session, pages
from headrace.store.users.aliases import (
    MAX_ALIASES,
    add_links,
    dissolve,
    drop_joint_revisions,
    drop_orphans,
    find_linked,
    remove_links,
    renew,
)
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
                remove_links(session, [alias])
                drop_joint_revisions(session, [alias, reply[0].decode()])
                renew(session, [reply[0].decode()], drop_lists=True)

    def _forgotten_since(self, links: InputRows, rows: Longs) -> Bools:
        """Which of these links have an end that was forgotten after them."""
        ends = [user for pair in _pairs(links, rows) for user in pair]
        erasures, now = self._read_erasures(ends)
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
        erasures, now = self._read_erasures(users)
        for row, user, erasure in zip(rows.tolist(), users, erasures, strict=True):
            receipt = Receipt(session, user, forgets.fingerprint[row : row + 1])
            named, linked_ids = receipt.read(), linked.get(user, ())
            is_due = linked_ids and (
                ForgetRequests(events, {user: [row]}).is_new(user, erasure, now)
                or (named is None and receipt.is_lost(erasure, int(forgets.time[row]), now))
            )
            unlink = linked_ids if is_due else ()
            others = self._erase(events, row, user, [*(named or ()), *unlink], unlink)
            if others != named:
                receipt.write(others)

    def _erase(
        self, events: Events, row: int, asker: str, ids: Sequence[str], unlink: Sequence[str]
    ) -> list[str]:
        """Erases `ids` other than the user who asked, and returns them."""
        others = {other: [row] for other in ids if other != asker}
        requests = ForgetRequests(events, others)
        self.forgotten += requests.carry_out(self._session, self._dead_letters)
        if unlink:
            dissolve(self._session, unlink)
        elif others:
            drop_orphans(self._session, [asker, *others])
        self.erased += others
        return list(others)

    def _read_erasures(self, users: Sequence[str]) -> tuple[list[ErasureRecord], int]:
        return read_erasure_records(self._session, users), read_time(self._session)


def _pairs(links: InputRows, rows: Longs) -> list[tuple[str, str]]:
    """Each link's alias and user."""
    found = zip(links.item[rows].tolist(), links.user[rows].tolist(), strict=True)
    return [(links.names[alias], links.users[user]) for alias, user in found]
