"""Erasing a user, at the operator's command or at an event's."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from headrace.arrays import Longs
from headrace.events.batch import Events
from headrace.store.bars import forgotten, latest, sent_times
from headrace.store.dead_letters import DeadLetters
from headrace.store.keys import KeyNames
from headrace.store.marks import FORGET, Mark
from headrace.store.records import Records
from headrace.store.rewriting import Decision, rewrite
from headrace.store.scanning import STEP
from headrace.store.server import Session


class Forgotten(NamedTuple):
    events: int
    dead_letters: int


def forget_now(session: Session, keys: KeyNames, dead_letters: DeadLetters, user: str) -> Forgotten:
    def everything(_: list[str], records: Records, marks: list[Mark], stamp: int) -> Decision:
        mark = marks[0].noting(user, records.fingerprint)._replace(cutoff=stamp, asked=stamp)
        return Decision(np.ones(len(records.item), np.bool_), {0: mark})

    events = rewrite(session, keys, [user], everything)[user]
    return Forgotten(events, dead_letters.drop_forgotten(session, [user]))


class Requests:
    """The events of a batch that ask for their users to be forgotten."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._rows: dict[str, list[int]] = defaultdict(list)
        """Every row of each user who asks."""
        if len(asking := events.user[events.item == FORGET]):
            for row in np.flatnonzero(np.isin(events.user, asking)).tolist():
                self._rows[events.users[events.user[row]]].append(row)
        self.users = list(self._rows)

    def carry_out(self, session: Session, keys: KeyNames, dead_letters: DeadLetters) -> None:
        """Before the append: the marks then keep out the batch's own earlier events."""
        for start in range(0, len(self.users), STEP):
            rewrite(session, keys, self.users[start : start + STEP], self.decide)
        if self.users:  # Also for a request that was seen before: a crash may have come between.
            dead_letters.drop_forgotten(session, self.users)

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
