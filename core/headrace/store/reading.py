"""Reading histories' bytes from Redis."""

from typing import Any

from headrace.store.keys import KeyNames
from headrace.store.layout import TRAILER
from headrace.store.long_cache import Loan
from headrace.store.server import Command, Session


def read_command(keys: KeyNames, users: list[str]) -> Command:
    # The extra key keeps the command valid when there are no users.
    return ("MGET", *map(keys.history.__add__, users), keys.list_promotion)


def read_reply(reply: list[bytes | None]) -> list[bytes]:
    return [history or b"" for history in reply[:-1]]


def read_short(
    session: Session, keys: KeyNames, users: list[str], loan: Loan, *last: Command
) -> tuple[list[bytes], list[Any]]:
    """Each user's bytes, and the replies to `last`. Long histories go into `loan` instead."""
    while True:
        held = loan.places(users)
        others = [user for user in users if user not in loan.held] if held else users
        ends = [
            ("GETRANGE", keys.history + users[at], history.size - TRAILER, -1)
            for at, history in held.items()
        ]
        reply, *rest = session.pipeline(read_command(keys, others), *ends, *last)
        tails, answers = rest[: len(ends)], rest[len(ends) :]
        stored, current = read_reply(reply), True
        for (at, history), tail in zip(held.items(), tails, strict=True):
            stored.insert(at, tail[TRAILER:])
            if not tail.startswith(history.trailer):  # Redis was rewound, or events erased.
                del loan.held[users[at]]
                current = False
        if current:
            loan.absorb(users, stored)
            return stored, answers
