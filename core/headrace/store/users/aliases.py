"""Linking a visitor's id to their account, and parting them again."""

from collections.abc import Sequence

from headrace.errors import HeadraceError
from headrace.store.redis.connection import Server
from headrace.store.redis.session import Session, scan_hash
from headrace.store.users.links import MAX_ALIASES, LinkedIds, add_links, find_linked, remove_links
from headrace.store.users.revisions import part, read_revisions, renew


class Aliases:
    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    def link(self, alias: str, user: str) -> str:
        """Returns the account that `alias` ends up with: its first link wins. Safe to redo.

        The lists that a new link outdates are dropped.
        """
        with self._server.session() as session:
            if not (linked := add_links(session, [(alias, user)])[0]):
                raise HeadraceError(
                    f"user {user!r} would have more than {MAX_ALIASES} aliases, so {alias!r} is "
                    "not linked; send its events under the user's own id"
                )
            account: str = linked[0].decode()
            # An earlier try may have been cut short between the link and this.
            if linked[1] or len(read_revisions(session, [alias, account])) < 2:
                renew(session, [alias], drop_lists=True)
        return account

    def linked_ids(self, user: str) -> LinkedIds:
        """The user's account and its aliases; just the user, if there are none."""
        with self._server.session() as session:
            return find_linked(session, [user]).get(user, (user,))

    def count(self) -> int:
        return int(self._server.call(("HLEN", self._keys.accounts)))

    def everything(self) -> dict[str, str]:
        """Each alias's account."""
        with self._server.session() as session:
            pages = scan_hash(session, self._keys.accounts)
            return {alias.decode(): account.decode() for page in pages for alias, account in page}


def dissolve(session: Session, members: Sequence[str]) -> None:
    """Removes the links among `members`, and their lists."""
    part(session, members)  # Also first: after the links, a second try would find no one.
    remove_links(session, members)
    part(session, members)
