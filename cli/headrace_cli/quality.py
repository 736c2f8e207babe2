"""What `evaluate` and `tune` read, and what they print."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from headrace.data.catalog import Catalog
from headrace.data.weights import type_weights
from headrace.errors import HeadraceError
from headrace.events.catalogs.files import read_listings
from headrace.events.formats.files import read_events
from headrace.settings import Settings
from headrace.store.catalog import load_catalog
from headrace.store.histories.suppression import NEVER
from headrace.store.store import Store
from headrace.store.users.memory import MemoryHistories
from headrace_batch.evaluation import wording
from headrace_batch.evaluation.protocol import Log, Step
from headrace_batch.evaluation.results import Evaluation
from headrace_batch.importing import count_ratings
from headrace_batch.tuning import Tuning
from headrace_cli.file_notes import warn_of_refusals, warn_of_values
from headrace_cli.terminal import err, progress_bar, say, show_report, warn


def read_log(file: Path, settings: Settings) -> Log:
    with progress_bar(f"Reading {file.name}"):
        read, histories = read_events(file, settings), MemoryHistories()
        warn_of_refusals(file, read.refused, read.refusals)
        if not len(read.events):
            raise HeadraceError(f"{file} holds no events")
        idle = read.events.kind[type_weights(read.events.kind, settings) == 0]
        if len(idle):
            kinds = ", ".join(read.events.names[key] for key in np.unique(idle)[:10].tolist())
            warn(f"{len(idle):,} events are not judged: `weights` gives 0 to {kinds}.")
        warn_of_values(file, count_ratings(read.events, settings), settings)
        histories.append(read.events, time.time_ns() // 1000)
        log, undated = Log(*histories.everything()), read.rows.undated
        if undated is None or not undated.any():
            return log
        return log._replace(undated_from=int(read.rows.time[undated].min()))


def read_catalog(file: Path, settings: Settings, item_column: str | None) -> Catalog:
    # Here, --columns and --item-column are the log's.
    settings = settings.model_copy(update={"columns": None})
    try:
        edits, _, refused, refusals, _ = read_listings(file, settings, item_column)
    except HeadraceError as error:
        raise HeadraceError(str(error).replace("--item-column", "--catalog-id")) from None
    warn_of_refusals(file, refused, refusals)
    catalog = Catalog()
    catalog.update(edit.onto(catalog.get(edit.item)) for edit in edits)
    return catalog


def read_store(store: Store) -> Log:
    log = Log(*store.histories.everything(until=NEVER))
    if not len(log.histories):
        raise HeadraceError("the store holds no events; import some, or name a file")
    # Without its groups, each variant would be judged as a product of its own.
    catalog = load_catalog(store.catalog)
    return log.with_catalog(catalog) if catalog and catalog.has_groups else log


def track(label: str, steps: Sequence[Step]) -> Iterator[Step]:
    if steps and not err.is_terminal:
        err.print(f"{label}...")
    with progress_bar(label) as progress:
        for done, step in enumerate(steps):
            progress(done, len(steps))
            yield step


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HeadraceError(f"cannot write to {folder}: {error.strerror}; see --out") from None


def show_evaluation(found: Evaluation) -> None:
    # The table of scores is too wide for all its intervals, so those of NDCG get a row.
    scores = wording.score_table(found)
    ndcg, *others = scores.rows
    intervals = [cell.interval.replace(" to ", "-") for cell in ndcg if not isinstance(cell, str)]
    scores = scores._replace(rows=[ndcg, ["  95% interval", *intervals], *others])
    say(wording.scope(found))
    show_report([scores, *wording.split_tables(found), *wording.other_tables(found)])
    say()
    say(wording.for_whom(found))
    say(f"{wording.verdict(found)}: NDCG of for-you {wording.change(found.lift)}.", "bold")


def show_trial(changes: dict[str, float], ndcg: float) -> None:
    tried = ", ".join(_assignments(changes)) or "the present settings"
    print(f"NDCG {ndcg:.4f} with {tried}", file=sys.stderr)


def tuning_lines(found: Tuning) -> list[str]:
    """All of it is TOML."""
    end = "" if found.finished else "; a larger --budget would try more"
    lines = [f"# Tried {found.trials} sets of settings{end}."]
    if not found.changes:
        return [*lines, "# The present settings are as good as any of them. Keep them."]
    winner = ", ".join(_assignments(found.changes))
    if not found.lift:
        return [*lines, f"# No time was left to confirm {winner}. Keep the present settings."]
    if not found.confirmed:
        return [
            *lines,
            f"# On later events, {winner} changed NDCG by {wording.change(found.lift)}.",
            "# That is no clear gain: the present settings are as good. Keep them.",
        ]
    return [
        *lines,
        f"# Confirmed on later events: NDCG {wording.change(found.lift)}.",
        "# Put these in headrace.toml, refit, and restart the workers.",
        *_assignments(found.changes),
    ]


def _assignments(changes: dict[str, float]) -> list[str]:
    return [f"{name} = {value}" for name, value in changes.items()]
