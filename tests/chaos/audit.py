"""Holds a store against the events that it was given."""

import io

import msgspec
import polars as pl

from headrace_batch.exporting import export_events

_USERS_A_READ = 5000


def audit(store, given, users=None):
    """Counts each kind of harm. The columns of `given` tell its events apart.

    `users` must each have a list; by default, all of them.
    """
    given, keys, out = given.unique(), given.columns, io.BytesIO()
    stored = pl.read_ndjson(out, schema=given.schema) if _export(store, out) else given.clear()
    users = users or given["user"].unique().to_list()
    missing, outdated, pairs = 0, 0, []
    for start in range(0, len(users), _USERS_A_READ):
        some = users[start : start + _USERS_A_READ]
        revisions = store.histories.read(some).revisions.tolist()
        for user, payload, revision in zip(some, store.lists.read(some), revisions, strict=True):
            if payload is None:
                missing += 1
                continue
            found = msgspec.json.decode(payload)
            outdated += found["revision"] != revision
            pairs += [(user, entry["item"]) for entry in found["items"]]
    listed = pl.DataFrame(pairs, schema={"user": pl.String, "item": pl.String}, orient="row")
    return {
        "events lost": len(given.join(stored, on=keys, how="anti")),
        "events doubled": len(stored) - len(stored.unique()),
        "events invented": len(stored.join(given, on=keys, how="anti")),
        "lists missing": missing,
        "lists outdated": outdated,
        "seen items listed": len(listed.join(given, on=["user", "item"], how="semi")),
    }


def published(store):
    """The offsets whose lists are stored, summed over the partitions."""
    watermarks = store.watermarks.everything().items()
    return sum(sum(marks.values()) for source, marks in watermarks if source.endswith("/lists"))


def _export(store, out):
    count = export_events(store, out)
    out.seek(0)
    return count
