"""The text behind item and type keys."""

import numpy as np

from headrace.arrays import Keys
from headrace.errors import HeadraceError
from headrace.store.keys import KeyNames
from headrace.store.scanning import STEP
from headrace.store.server import Session


def read_names(session: Session, keys: KeyNames, items: Keys, kinds: Keys) -> dict[int, str]:
    wanted = np.union1d(np.unique(items), np.unique(kinds)).tolist()
    texts: list[bytes] = []
    for start in range(0, len(wanted), STEP):
        texts += session.call(("HMGET", keys.names, *wanted[start : start + STEP]))
    if None in texts:
        raise HeadraceError(
            f"the Redis key {keys.names} lacks item ids that histories hold; "
            "restore it, or import the events again"
        )
    return dict(zip(wanted, map(bytes.decode, texts), strict=True))
