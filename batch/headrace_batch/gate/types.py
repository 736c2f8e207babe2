"""Whether the stored events' types give a model anything to learn."""

from collections import Counter

import numpy as np

from headrace.model.replay import Replay
from headrace.model.timeline import Timeline
from headrace.model.weights import weight_fault
from headrace.store.naming import names_in_any_bucket
from headrace.store.server import Server


def types_fault(server: Server, replay: Timeline) -> str | None:
    counts = sum(replay.each(_count_types), Counter[int]())
    with server.session() as session:  # A share on a cluster keeps no names.
        names = names_in_any_bucket(session, server.keys, list(counts))
    return weight_fault({names[key]: counts[key] for key in counts}, replay.engine.settings)


def _count_types(share: Replay) -> Counter[int]:
    keys, counts = np.unique_counts(share.histories.kind)
    return Counter(dict(zip(keys.tolist(), counts.tolist(), strict=True)))
