"""Where outcomes are kept, for how long, and how a backup holds them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from headrace.outcomes.report import DAY
from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import Command, Session, pages, scan_keys, script

DAYS_KEPT = 400
KEPT_SECONDS = DAYS_KEPT * DAY
OPEN_FIELDS = 1000
"""An event can arrive before its list is counted, so a hash below this size takes it on trust."""

Amounts = Mapping[tuple[str, str], float]
"""By row and measure. A hash's field is the two with a colon between."""

SavedKey = tuple[str, int, bytes | list[bytes]]
"""What follows the stem, when it expires (or -1), and a string or a hash's fields and values."""


class OutcomeKeys:
    def __init__(self, keys: KeyNames) -> None:
        self.totals, self.stem = keys.outcomes, keys.outcomes + ":"
        self.rows = self.stem + "rows"
        self.experiments = self.stem + "experiments"
        self.running = self.stem + "running"

    def day(self, day: int) -> str:
        """Counted from 1970, in UTC."""
        return f"{self.stem}day:{day}"

    def experiment(self, number: int | str) -> str:
        return f"{self.stem}experiment:{number}"

    def users(self, number: int, arm: int | str) -> str:
        """A HyperLogLog, which holds no id."""
        return f"{self.stem}users:{number}:{arm}"


# KEYS: the counts, and the hash that has `ROW:lists` for each row that was served.
# ARGV: the size up to which any field may be made, then a row, a measure and an amount each.
_COUNT = """#!lua
local open = tonumber(ARGV[1])
for i = 2, #ARGV, 3 do
  local row, measure = ARGV[i], ARGV[i + 1]
  if measure == 'lists' or redis.call('HEXISTS', KEYS[2], row .. ':lists') == 1
      or redis.call('HLEN', KEYS[1]) < open then
    redis.call('HINCRBYFLOAT', KEYS[1], row .. ':' .. measure, ARGV[i + 2])
  end
end
"""


def count(key: str, amounts: Amounts, served_in: str = "") -> Command:
    """Made-up list ids take bounded room."""
    arguments = (part for field, amount in amounts.items() for part in (*field, amount))
    return script(_COUNT, [key, served_in or key], OPEN_FIELDS, *arguments)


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
