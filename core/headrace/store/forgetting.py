"""Erasing a user, at the operator's command or at an event's."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from headrace.arrays import Longs
from headrace.events.batch import FORGET, Events
from headrace.store.aliases import dissolve
from headrace.store.bars import forgotten, latest, sent_times
from headrace.store.dead_letters import DeadLetters
from headrace.store.keys import KeyNames
from headrace.store.links import find_families
from headrace.store.marks import Mark
from headrace.store.records import Records
from headrace.store.rewriting import Decision, rewrite
from headrace.store.scanning import STEP
from headrace.store.server import Session


class Forgotten(NamedTuple):
    events: int
    dead_letters: int
    aliases: tuple[str, ...] = ()
    """The other ids that were erased."""


def forget_now(session: Session, keys: KeyNames, dead_letters: DeadLetters, user: str) -> Forgotten:
    """Also erases every id that is linked with `user`. The links go last, for a second try."""

    def everything(users: list[str], records: Records, marks: list[Mark], stamp: int) -> Decision:
        shares = np.split(records.fingerprint, records.offsets[1:-1])
        noted = map(Mark.noting, marks, users, shares)
        changed = {at: mark._replace(cutoff=stamp, asked=stamp) for at, mark in enumerate(noted)}
        return Decision(np.ones(len(records.item), np.bool_), changed)

    events, erased, pending = 0, list[str](), [user]
    while pending:  # Until no link was made meanwhile.
        events += sum(rewrite(session, keys, pending, everything).values())
        erased += pending
        pending = [other for other in find_families(session, keys, [user]) if other not in erased]
    letters = dead_letters.drop_forgotten(session, erased)
    if len(erased) > 1:
        dissolve(session, keys, erased)
    return Forgotten(events, letters, tuple(erased[1:]))


class Requests:
    """The events of a batch that ask for their users to be forgotten."""

    def __init__(self, events: Events, rows: Mapping[str, int] | None = None) -> None:
        """With `rows`, these users alone ask, each by the request in that row."""
        self._events = events
        self._rows: dict[str, list[int]] = defaultdict(list)
        """Every row of each user who asks."""
        if rows is not None:
            for user, request in rows.items():
                own = events.user == (events.users.index(user) if user in events.users else -1)
                own &= events.item != FORGET
                self._rows[user] = sorted([*np.flatnonzero(own).tolist(), request])
        elif len(asking := events.user[events.item == FORGET]):
            for row in np.flatnonzero(np.isin(events.user, asking)).tolist():
                self._rows[events.users[events.user[row]]].append(row)
        self.users = list(self._rows)

    def carry_out(self, session: Session, keys: KeyNames, dead_letters: DeadLetters) -> list[str]:
        """Before the append: the marks then keep out the batch's own earlier events.

        Returns the users whose request was new.
        """
        erased: list[str] = []
        for start in range(0, len(self.users), STEP):
            erased += rewrite(session, keys, self.users[start : start + STEP], self.decide)
        if self.users:  # Also for a request that was seen before: a crash may have come between.
            dead_letters.drop_forgotten(session, self.users)
        return erased

    def is_new(self, user: str, mark: Mark, now: int) -> bool:
        return self._marked(user, np.array(self._rows[user]), mark, now) is not mark

    def decide(self, users: list[str], records: Records, marks: list[Mark], now: int) -> Decision:
        gone, changed = np.zeros(len(records.item), np.bool_), {}
        for at, user in enumerate(users):
            own = slice(*records.offsets[at : at + 2])
            mark = self._marked(user, np.array(self._rows[user]), marks[at], now)
            if mark is not marks[at]:
                time = records.time[own]
                gone[own] = (time <= latest(mark.cutoff)) | (time > records.stamp[own])
                changed[at] = mark.noting(user, records.fingerprint[own][gone[own]])
        return Decision(gone, changed)

    def _marked(self, user: str, rows: Longs, mark: Mark, now: int) -> Mark:
        """`mark` after the user's requests; the same object if it has seen them all before."""
        time, fingerprint = self._events.time[rows], self._events.fingerprint[rows]
        sent = np.minimum(sent_times(self._events, rows, now), now)
        for at in np.flatnonzero(self._events.item[rows] == FORGET).tolist():
            this, so_far = slice(at, at + 1), slice(at + 1)
            if mark.holds(user, fingerprint[this])[0]:
                continue
            if forgotten(time[this], sent[this], mark.cutoff, mark.asked)[0]:
                continue
            cutoff = max(mark.cutoff, int(min(time[at], sent[at])))
            earlier = (time <= latest(cutoff)) | ((time > sent) & (sent <= sent[at]))
            earlier[at] = True
            mark = mark.noting(user, fingerprint[so_far][earlier[so_far]])
            mark = mark._replace(cutoff=cutoff, asked=max(mark.asked, int(sent[at])))
        return mark
