"""Seeing sends to the list topic through, even when an outage cuts them short."""

import numpy as np

from headrace.store.lists.lists import Published
from headrace_stream.worker.step import Announce


class ListTopicSender:
    """A batch that fails is read again, but maybe by another worker, and maybe already was.

    What this worker sent may then be the last record of its users, and out of date.
    """

    def __init__(self, announce: Announce) -> None:
        self._announce = announce
        self._in_doubt: list[str] = []

    def __call__(self, users: list[str], published: Published) -> None:
        self.mend()
        self._in_doubt = users
        self._announce(users, published)
        self._in_doubt = []

    def mend(self) -> None:
        """Sends the current lists of the users whose last send was not seen through."""
        if users := self._in_doubt:
            self._announce(users, Published([], np.zeros(len(users), np.bool_)))
            self._in_doubt = []
