"""Where outcomes are kept, for how long, and how a backup holds them."""

from collections.abc import Iterable, Iterator
from itertools import chain

from headrace.outcomes.rates import DAY
from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import Command, Session, even_if_full, pages, scan_keys, script
from headrace.store.users.credits import DAYS_KEPT

KEPT_SECONDS = DAYS_KEPT * DAY
MOST_TRUSTED = 1000
"""An event can arrive before its list is counted, so this many unknown origins are counted too."""
MOST_STOREFRONTS, MOST_UNPROVEN = 64, 32
"""Anybody can name a storefront, so the last places are kept for established ones."""

SavedKey = tuple[str, int, bytes | list[bytes]]
"""What follows the stem, when it expires (or -1), and a string or a hash's fields and values."""


class OutcomeKeys:
    def __init__(self, keys: KeyNames) -> None:
        self.totals, self.stem = keys.outcomes, keys.outcomes + ":"
        self.rows = self.stem + "rows"
        self.experiments = self.stem + "experiments"
        """Those that an earlier version counted."""
        self.crediting = self.stem + "crediting"

    def using(self) -> Command:
        """Notes that users may have credit records. Until then, a batch costs next to nothing."""
        return even_if_full("HSET", self.crediting, "used", 1)

    def day(self, day: int) -> str:
        """Counted from 1970, in UTC."""
        return f"{self.stem}day:{day}"

    def experiment(self, number: int | str) -> str:
        return f"{self.stem}experiment:{number}"

    def users(self, number: int, arm: int | str) -> str:
        """A HyperLogLog, which holds no id."""
        return f"{self.stem}users:{number}:{arm}"


# KEYS: the totals, the rows' names, the names that were taken on trust, the storefronts.
# ARGV: the most names to take on trust, the most storefronts, then each name.
_ADMIT = """#!lua flags=allow-oom
local admitted = {}
for at = 3, #ARGV do
  local name, key, most = ARGV[at], KEYS[3], ARGV[1]
  if string.sub(name, 1, 1) == '@' then key, most = KEYS[4], ARGV[2] end
  if redis.call('HEXISTS', KEYS[1], name .. ':lists') == 1
      or redis.call('HEXISTS', KEYS[2], name .. ':lists') == 1 then
    redis.call('HDEL', key, name)
    table.insert(admitted, name)
  elseif redis.call('HEXISTS', key, name) == 1 or redis.call('HLEN', key) < tonumber(most) then
    redis.call('HSET', key, name, '')
    table.insert(admitted, name)
  end
end
return admitted
"""


def admit(session: Session, names: Iterable[str], storefronts: int = MOST_UNPROVEN) -> set[str]:
    """Those that may be counted, so that made-up list ids and storefronts take bounded room."""
    keys = OutcomeKeys(session.keys)
    touched = [keys.totals, keys.rows, keys.stem + "trusted", keys.stem + "storefronts"]
    asked = (script(_ADMIT, touched, MOST_TRUSTED, storefronts, *p) for p in pages(names))
    return {name.decode() for reply in session.pipeline(*asked) for name in reply}


def fields(flat: list[bytes]) -> dict[str, str]:
    """From the reply to `HGETALL`."""
    texts = list(map(bytes.decode, flat))
    return dict(zip(texts[::2], texts[1::2], strict=True))


def saved_keys(session: Session) -> Iterator[list[SavedKey]]:
    stem = OutcomeKeys(session.keys).stem
    for page in pages(sorted(set(chain.from_iterable(scan_keys(session, stem)))), 20):
        names = [key[len(stem) :].decode() for key in page]
        reads = [("GET" if name.startswith("users:") else "HGETALL", stem + name) for name in names]
        contents = session.pipeline(*reads)
        ends = session.pipeline(*(("EXPIRETIME", key) for key in page))
        yield [row for row in zip(names, ends, contents, strict=True) if row[2]]


def restore_keys(session: Session, rows: Iterable[SavedKey]) -> None:
    for name, end, content in rows:
        key = OutcomeKeys(session.keys).stem + name
        session.call(
            ("SET", key, content) if isinstance(content, bytes) else ("HSET", key, *content)
        )
        if end > 0:
            session.call(("EXPIREAT", key, end))
