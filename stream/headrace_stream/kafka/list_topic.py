"""Copies lists to a compacted topic, so that a user's last record there is their newest list."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from headrace.settings import Settings
from headrace.store.lists.lists import Published
from headrace.store.store import Store
from headrace_stream.kafka.finding import with_workers_kafka
from headrace_stream.kafka.producer import Sender, open_sender

_Run = Callable[[Coroutine[Any, Any, None]], None]
_RECENT_USERS = 20_000


class ListTopic:
    """Unless `run` is given, make it on the event loop and call it in a thread."""

    def __init__(self, store: Store, sender: Sender, run: _Run | None = None) -> None:
        self._store = store
        self._sender = sender
        self._run = run or _on_loop(asyncio.get_running_loop())
        self._unconfirmed: list[str] = []
        """The users of an `announce` that an outage cut short."""
        self._recent, self._epoch = deque[str](maxlen=_RECENT_USERS), store.server.epoch

    @property
    def is_in_doubt(self) -> bool:
        return bool(self._unconfirmed) or self._epoch != self._store.server.epoch

    def announce(self, users: list[str], published: Published) -> None:
        self.resend_doubtful()
        self._unconfirmed = users
        self._recent += users
        rows = published.stored.nonzero()[0].tolist()
        self.mirror(users, {users[row]: published.payloads[row] for row in rows})
        self._unconfirmed = []

    def resend_doubtful(self) -> None:
        """Sends the present lists of the users whose older ones may have reached Kafka last.

        After a failed send, another worker may have redone the batch. After a failover, the latest
        sends may have been compared with a master that the other workers had left already.
        """
        epoch = self._store.server.epoch
        recent = self._recent if epoch != self._epoch else ()
        self.mirror(list({*self._unconfirmed, *recent}), {})
        self._unconfirmed, self._epoch = [], epoch

    def mirror(self, users: list[str], sent: Mapping[str, bytes | None]) -> None:
        """Sends `sent`, and for the other `users` what Redis has: their list, or a tombstone.

        Kafka has no conditional write, so another worker's newer list may land before ours.
        Hence each acknowledged send is compared with Redis, and repeated until the two agree.
        """
        while users:
            if sent:
                self._run(self._sender.send(sent.items()))
            current = zip(users, self._store.lists.read(users), strict=True)
            sent = {user: payload for user, payload in current if payload != sent.get(user, b"")}
            users = list(sent)


@contextmanager
def open_list_topic(
    store: Store, settings: Settings, wanted: bool = True
) -> Iterator[ListTopic | None]:
    """For a command, which has no event loop. Gives None if the store has no list topic."""
    settings = with_workers_kafka(store, settings) if wanted else settings
    if not (wanted and settings.kafka_list_topic):
        yield None
        return
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        opening = open_sender(settings.kafka_list_topic, settings, compacted=True)
        try:
            yield ListTopic(store, runner.run(stack.enter_async_context(opening)), runner.run)
        finally:
            runner.run(stack.aclose())


def _on_loop(loop: asyncio.AbstractEventLoop) -> _Run:
    return lambda job: asyncio.run_coroutine_threadsafe(job, loop).result()
