"""Users' histories in Redis: the source of truth."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from zlib import crc32

import numpy as np
import structlog

from headrace.data.histories import Histories
from headrace.data.items import UNKNOWN, Items
from headrace.events.batch import Events
from headrace.settings.model import ModelSettings
from headrace.store.histories.append import Appender
from headrace.store.histories.codec import accumulated, concatenated, only
from headrace.store.histories.dead_letters import DeadLetter, DeadLetters
from headrace.store.histories.long_cache import LongCache
from headrace.store.histories.names import read_names
from headrace.store.histories.reading import read_short, read_whole
from headrace.store.histories.snapshot import Snapshot, StampedSnapshot, united
from headrace.store.histories.suppression import NEVER
from headrace.store.histories.watermarks import Progress
from headrace.store.redis.connection import Server
from headrace.store.redis.session import Session, pages, scan_users
from headrace.store.users.aliases import LinkedIds, find_linked, read_revisions, renew
from headrace.store.users.forget import Forgotten, ban_stamp, forget_now
from headrace.store.users.identify import IdentifyEvents
from headrace.training.thinning import NONE_SUMMED, SummedLikes, Thinner

log = structlog.get_logger()

Held = tuple[Histories, dict[int, str], SummedLikes]
_MOST_SAMPLED, _LEAST_STEP = 50_000, 20


class StoredHistories:
    def __init__(self, server: Server, dead_letters: DeadLetters) -> None:
        self._server, self._keys, self._dead_letters = server, server.keys, dead_letters
        self._long = LongCache()

    def append(
        self,
        events: Events,
        progress: Progress | None = None,
        dead_letters: Sequence[DeadLetter] = (),
    ) -> StampedSnapshot:
        """Stores a batch, then raises its watermarks. The caller must republish its users' lists.

        Links and requests to forget are carried out, and erased events are left out.
        Safe to redo. Raises `Rewound` if a watermark is lower than `progress` expects.
        """
        with self._server.session() as session:
            identify = IdentifyEvents(session, self._dead_letters)
            identify.carry_out(events)
            users = events.users
            self._dead_letters.add_through(session, dead_letters)
            with self._long.lend(users) as lease:
                appender = Appender(session, events, drop_lists=False)
                appended = appender.append(np.arange(len(users)), progress, lease)
                histories, revisions = lease.histories(users, appended.stored, appended.known)
            read = users, histories, revisions, lease.now
            own = StampedSnapshot(*read, forgotten=identify.forgotten, stamp=appended.stamp)
            if not (identify.erased or (appender.any_links and (users or identify.linked))):
                return own
            linked, revision = renew(session, users + identify.linked, drop_lists=False)
            everyone = list(dict.fromkeys([*users, *linked, *identify.erased]))
            joint = dict.fromkeys(linked, revision)
            return replace(own, joined=self._join(session, own, everyone, linked, joint))

    def load(
        self,
        events: Events | Iterable[Events],
        on_progress: Callable[[int], None] | None = None,
        on_erased: Callable[[list[str]], None] | None = None,
    ) -> int:
        """Stores any number of events, in small steps, and returns how many were new.

        No one republishes after a load, so the lists that it outdates are dropped.
        `on_progress` is told how many events are done, and `on_erased` who was forgotten along
        with a linked id.
        """
        done = stored = suppressed = 0
        with self._server.session() as session:
            named = Items()
            for batch in [events] if isinstance(events, Events) else events:
                identify = IdentifyEvents(session, self._dead_letters)
                identify.carry_out(batch)
                if len(self._keys.buckets) == 1:  # One bucket needs each name only once.
                    batch = _without_names_in(named, batch)
                appender = Appender(session, batch, drop_lists=True)
                for read, new in appender.load():
                    done, stored = done + read, stored + new
                    if on_progress:
                        on_progress(done)
                if session.call(("EXISTS", self._keys.aliases)):
                    renew(session, batch.users + identify.linked, drop_lists=True)
                if on_erased:
                    on_erased(identify.erased)
                suppressed += appender.suppressed()
        if suppressed:
            log.warning(
                "some of the duplicates were left out as forgotten, purged or past retention",
                events=suppressed,
            )
        return stored

    def forget(self, user: str, for_good: bool = False) -> Forgotten:
        """Removes the user's history, list, dead letters and aliases. `for_good` bans them too."""
        with self._server.session() as session:
            ban = ban_stamp(session, user) if for_good else 0
            return forget_now(session, self._dead_letters, user, ban)

    def any_erased(self) -> bool:
        return any(self._server.pipeline(*(("EXISTS", b.erasures) for b in self._keys.buckets)))

    def read(self, users: list[str]) -> Snapshot:
        """Each user's events together with those of their aliases. Writes nothing."""
        with self._server.session() as session:
            own, any_links = self._read(session, users)
            # The joint revisions are read before the links and the linked histories. If those
            # change in between, the revisions are out of date and the lists will be refused.
            if not (any_links and (joint := read_revisions(session, users))):
                return own
            linked = find_linked(session, list(joint))
            return self._join(session, own, users, linked, joint)

    def everything(self, until: int) -> tuple[Histories, dict[int, str]]:
        """What had arrived by the stamp `until`, with users sorted by id, and the keys' text."""
        with self._server.session() as session:
            return _collect(session, _users(session), until)[:2]

    def for_refit(
        self,
        settings: ModelSettings,
        until: int,
        index: int = 0,
        count: int = 1,
        since: int = NEVER,
    ) -> Held:
        """As `everything`, but thinned if the store is large, and of one of `count` shards.

        A user's id decides their shard. Events that arrived after the stamp `since` are fresh.
        """
        with self._server.session() as session:
            users = _users(session)
            step = max(len(users) // _MOST_SAMPLED, _LEAST_STEP)
            thinner = Thinner(settings, _read_pages(session, users[::step], until), step)
            if count > 1:
                users = [user for user in users if crc32(user.encode()) % count == index]
            needed = thinner if thinner.is_needed and users else None
            return _collect(session, users, until, needed, since)

    def events(self) -> Iterator[Events]:
        """Every event as it was given, some users at a time."""
        with self._server.session() as session:
            for users in pages(_users(session)):
                records = read_whole(session, users)
                columns = records.offsets, records.item, records.kind
                yield records.events(users, read_names(session, users, *columns))

    def _read(self, session: Session, users: list[str]) -> tuple[Snapshot, bool]:
        """Also tells whether the store has any links."""
        with self._long.lend(users) as lease:
            stored, (any_links,) = read_short(session, users, lease, ("EXISTS", self._keys.aliases))
            histories, revisions = lease.histories(users, stored)
        return Snapshot(users, histories, revisions, lease.now), bool(any_links)

    def _join(
        self,
        session: Session,
        own: Snapshot,
        users: list[str],
        linked: dict[str, LinkedIds],
        joint: dict[str, int],
    ) -> Snapshot:
        """`users`, each with their merged history, or else with what `own` has of them."""
        if not linked and users == own.users:
            return own
        known = set(own.users)
        again, _ = self._read(session, list({*linked, *(u for u in users if u not in known)}))
        place = {user: at for at, user in enumerate(own.users + again.users)}
        sources = [[place[each] for each in linked.get(user, (user,))] for user in users]
        histories = united(concatenated([own.histories, again.histories]), sources)
        plain = own.revisions.tolist() + again.revisions.tolist()
        revisions = [joint.get(user) or plain[place[user]] for user in users]
        return Snapshot(users, histories, np.array(revisions, np.int64), again.now)


def _without_names_in(named: Items, events: Events) -> Events:
    """The batch with only the names that `named` lacks, which are then added to it."""
    keys = events.keys()
    keys = keys[named.rows(keys) == UNKNOWN]
    names = {key: events.names[key] for key in keys.tolist()}
    named.extend(keys, list(names.values()))
    return replace(events, names=names)


def _users(session: Session) -> list[str]:
    return sorted(set(chain.from_iterable(scan_users(session))))


def _read_pages(
    session: Session,
    users: list[str],
    until: int,
    thinner: Thinner | None = None,
    since: int = NEVER,
) -> Histories:
    parts = (read_whole(session, some).histories(until, since) for some in pages(users))
    return accumulated(only(part, thinner.held(part)) if thinner else part for part in parts)


def _collect(
    session: Session,
    users: list[str],
    until: int,
    thinner: Thinner | None = None,
    since: int = NEVER,
) -> Held:
    whole = _read_pages(session, users, until, thinner, since)
    names = read_names(session, users, whole.offsets, whole.item, whole.kind)
    # Users who have no events here arrived after the cut, and are left out.
    known = np.diff(whole.offsets) + whole.omitted() > 0
    bounds = np.append(True, known)
    histories = replace(whole, offsets=whole.offsets[bounds], left_out=None)
    if not thinner:
        return histories, names, NONE_SUMMED
    summed = thinner.summed()
    histories = replace(histories, left_out=whole.omitted()[known])
    return histories, names, summed._replace(starts=summed.starts[bounds])
