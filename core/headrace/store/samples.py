"""What the fleet's monitoring shares: the newest lists and clicks, and what was made of them.

It names items and never users. Losing it loses only the drift's reference.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from headrace.arrays import Keys
from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

STAGES = PUBLISHED, SERVED = "published", "served"
_CLICKS = "clicks"
_KEY = np.dtype("<u8")

# ARGV: the stage's field, the time, the seconds that must have passed.
_CLAIM = """#!lua
local last = tonumber(redis.call('HGET', KEYS[1], ARGV[1]))
if last and math.abs(ARGV[2] - last) < tonumber(ARGV[3]) then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
return 1
"""


class Listed(NamedTuple):
    fallback: bool
    items: Keys
    """Keys, since a new generation renumbers the rows."""


class Window(NamedTuple):
    lists: int
    fallbacks: int
    listed: Keys
    """An item for each entry of each list."""
    clicked: Keys


class DriftReference(msgspec.Struct, frozen=True):
    total: float = 0
    weight: float = 0
    """Their ratio is a decayed mean of the number of distinct items in a full window."""
    time: float = 0
    active: float = 0
    """The slowly fading peak of the number of active items."""


def read_figures(server: Server) -> dict[str, dict[str, float]]:
    """What `Monitoring.save` last saved, by stage."""
    found = server.call(("HMGET", server.keys.monitoring + "state", *STAGES))
    return {
        stage: msgspec.json.decode(figures or b"{}", type=dict[str, float])
        for stage, figures in zip(STAGES, found, strict=True)
    }


class Monitoring:
    def __init__(self, server: Server, window: int, list_size: int) -> None:
        self._server, self._stem, self._window = server, server.keys.monitoring, window
        self._state = self._stem + "state"
        # Windows of another size hold another number of items, so each has its own reference.
        self._shape = f"{window}x{list_size}"

    def add_lists(self, stage: str, lists: Sequence[Listed]) -> None:
        packed = [bytes([each.fallback]) + each.items.astype(_KEY).tobytes() for each in lists]
        self._push(stage, packed)

    def add_clicks(self, items: Sequence[int]) -> None:
        self._push(_CLICKS, [item.to_bytes(_KEY.itemsize, "little") for item in items])

    def window(self, stage: str) -> Window:
        lists, clicks = self._server.pipeline(
            *(("LRANGE", self._stem + name, -self._window, -1) for name in (stage, _CLICKS))
        )
        listed = np.frombuffer(b"".join([each[1:] for each in lists]), _KEY)
        clicked = np.frombuffer(b"".join(clicks), _KEY)
        return Window(len(lists), sum(each[0] for each in lists), listed, clicked)

    def claim(self, stage: str, now: float, seconds: float) -> bool:
        """True for one caller in so many seconds, who is to work out the stage's figures."""
        claiming = script(_CLAIM, [self._state], f"claimed:{stage}", now, seconds)
        return bool(self._server.call(claiming))

    def reference(self, stage: str) -> DriftReference:
        found = self._server.call(("HGET", self._state, f"reference:{stage}:{self._shape}"))
        return msgspec.json.decode(found or b"{}", type=DriftReference)

    def save(self, stage: str, figures: dict[str, float], reference: DriftReference) -> None:
        field, encode = f"reference:{stage}:{self._shape}", msgspec.json.encode
        self._server.call(("HSET", self._state, stage, encode(figures), field, encode(reference)))

    def _push(self, name: str, values: list[bytes]) -> None:
        if values:
            key = self._stem + name
            self._server.pipeline(("RPUSH", key, *values), ("LTRIM", key, -self._window, -1))
