import json

import polars as pl

from chaos.audit import audit
from headrace.events.memory import to_events
from headrace.store.store import Store
from headrace_stream.worker.from_file import FileWorker


def test_audit_counts_each_kind_of_harm(settings):
    given = pl.DataFrame({"user": list("abcd"), "item": list("wxyz"), "timestamp": [10**9] * 4})
    with FileWorker(settings) as worker, Store.open(settings) as store:
        worker.send(to_events(given, settings))
        assert not any(audit(store, given).values())

        call, keys = store.server.call, store.server.keys.buckets[0]
        call(("APPEND", keys.history + "a", call(("GET", keys.history + "a"))))
        call(("DEL", keys.list + "b"))
        spoiled = {"revision": 1, "items": [{"item": "y"}]}
        call(("SET", keys.list + "c", json.dumps(spoiled)))
        harm = audit(store, given.with_columns(pl.col("item").replace("z", "other")))
    assert set(harm.values()) == {1}, harm
