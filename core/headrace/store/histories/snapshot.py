"""What a read or an append gives, with the histories of linked ids merged into one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from headrace.arrays import Longs, rows_between
from headrace.data.histories import Histories
from headrace.store.histories.codec import event_columns


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Some users' histories at one moment."""

    users: list[str]
    histories: Histories
    """Long ones are abridged to what the engine reads."""
    revisions: Longs
    """A list made from these histories is stored only while these still hold."""
    now: int
    """The moment, in Unix microseconds."""
    joined: "Snapshot | None" = None
    """After an append that concerns linked ids: all who need a list, each with their union."""
    forgotten: Sequence[str] = ()
    """After an append: the users whom it erased."""


@dataclass(frozen=True, slots=True)
class StampedSnapshot(Snapshot):
    """What an append gives."""

    stamp: int = field(kw_only=True)
    """The batch's place in the order of writes. It is no time."""


def united(histories: Histories, sources: Sequence[Sequence[int]]) -> Histories:
    """A history for each entry of `sources`: the events of the users there, in time order."""
    picked = np.array([user for users in sources for user in users], np.int64)
    sizes = np.array(list(map(len, sources)), np.int64)
    bounds = np.concatenate(([0], sizes.cumsum()))
    rows, starts = rows_between(histories.offsets[picked], histories.offsets[picked + 1])
    offsets = starts[bounds]
    for at in np.flatnonzero(sizes > 1).tolist():
        own = rows[offsets[at] : offsets[at + 1]]
        own[:] = own[np.argsort(histories.time[own], kind="stable")]
    left_out = np.diff(np.concatenate(([0], histories.omitted()[picked].cumsum()))[bounds])
    columns = event_columns(histories, rows)
    return replace(histories, offsets=offsets, left_out=left_out, **columns)
