"""Copies lists to a compacted topic, so that a user's last record there is their newest list."""

import asyncio

from headrace.store.lists import Published
from headrace.store.store import Store
from headrace_stream.kafka.sending import Sender


class ListTopic:
    """Made on the event loop, and called from the step's thread."""

    def __init__(self, store: Store, sender: Sender) -> None:
        self._store = store
        self._sender = sender
        self._loop = asyncio.get_running_loop()

    def announce(self, users: list[str], published: Published) -> None:
        """Kafka has no conditional write, so another worker's newer list may land before ours.

        Hence each acknowledged send is compared with Redis, and mended, until the two agree.
        """
        sent: dict[str, bytes | None] = {
            users[row]: published.payloads[row] for row in published.stored.nonzero()[0].tolist()
        }
        while users:
            if sent:
                sending = self._sender.send(sent.items())
                asyncio.run_coroutine_threadsafe(sending, self._loop).result()
            current = zip(users, self._store.lists.read(users), strict=True)
            sent = {user: payload for user, payload in current if payload != sent.get(user)}
            users = list(sent)
