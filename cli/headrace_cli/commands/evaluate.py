"""`evaluate` and `tune`."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from headrace.errors import HeadraceError
from headrace.models import MODELS
from headrace_cli.options import COLUMNS, FILE_HELP, RATINGS, REDIS, AsJson, with_settings

if TYPE_CHECKING:
    from headrace.data.catalog import Catalog
    from headrace.settings import Settings
    from headrace_batch.evaluation.protocol import Log
    from headrace_batch.tuning import Tuning

app = typer.Typer()
Step = TypeVar("Step")


class _AllModelsByDefault(TyperCommand):
    """Typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--models" in args:
            after = args.index("--models") + 1
            if after == len(args) or args[after].startswith("-") or Path(args[after]).suffix:
                args.insert(after, "all")
        return super().parse_args(ctx, args)


@app.command(cls=_AllModelsByDefault)
@with_settings(COLUMNS, RATINGS)
def evaluate(
    settings: "Settings",
    file: Annotated[Path, typer.Argument(help=FILE_HELP)],
    k: Annotated[int, typer.Option("-k", min=1, max=100, help="The length of a list.")] = 10,
    samples: Annotated[
        int, typer.Option(min=20, max=200_000, help="The most events to predict.")
    ] = 10_000,
    models: Annotated[
        str | None,
        typer.Option(metavar="[NAMES]", help=f"Also score all, or some of {','.join(MODELS)}."),
    ] = None,
    catalog: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The items' titles and features.", exists=True, dir_okay=False
        ),
    ] = None,
    catalog_id: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The catalogue's column with the item's id.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where report.html and report.json go.")
    ] = Path("headrace-evaluation"),
    as_json: AsJson = False,
) -> None:
    """Score Headrace beside other models on a log. Needs no server."""
    import msgspec

    from headrace_batch.evaluation import evaluate as job
    from headrace_batch.evaluation.models import chosen_models
    from headrace_batch.evaluation.report import html_report
    from headrace_cli.evaluation_tables import show_evaluation
    from headrace_cli.terminal import printable, say

    names = [] if models is None else chosen_models(models)
    log = _read_log(file, settings)
    if catalog:
        log = log._replace(catalog=_read_catalog(catalog, settings, catalog_id))
    with _writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
    found = job.evaluate(log, settings, k, samples, _track, names)
    encoded = msgspec.json.format(msgspec.json.encode(found)).decode()
    if as_json:
        print(encoded)
    else:
        show_evaluation(found)
    with _writing_to(out):
        (out / "report.json").write_text(encoded + "\n", "utf-8")
        (out / "report.html").write_text(html_report(found, printable(file.name)), "utf-8")
    if not as_json:
        say(f"Plots and every interval: {out / 'report.html'} and {out / 'report.json'}")


@app.command()
@with_settings(REDIS, COLUMNS, RATINGS)
def tune(
    settings: "Settings",
    file: Annotated[
        Path | None,
        typer.Argument(help=f"{FILE_HELP} By default, the store."),
    ] = None,
    budget: Annotated[
        int, typer.Option(min=1, max=604_800, metavar="SECONDS", help="The most time to take.")
    ] = 600,
) -> None:
    """Search for better settings. Those that later events confirm are printed."""
    deadline = time.monotonic() + budget - 2  # Python takes a moment to start and to end.
    from headrace_batch import tuning
    from headrace_cli.terminal import say

    def on_trial(changes: dict[str, float], ndcg: float) -> None:
        tried = ", ".join(_assignments(changes)) or "the present settings"
        print(f"NDCG {ndcg:.4f} with {tried}", file=sys.stderr)

    log = _read_log(file, settings) if file else _read_store(settings)
    for line in tuning_lines(tuning.tune(log, settings, deadline, on_trial)):
        say(line)


def _read_log(file: Path, settings: "Settings") -> "Log":
    import numpy as np

    from headrace.data.weights import type_weights
    from headrace.events.formats.files import read_events
    from headrace.store.users.memory import MemoryHistories
    from headrace_batch.evaluation.protocol import Log
    from headrace_batch.importing import count_ratings
    from headrace_cli.reports import warn_of_refusals, warn_of_values
    from headrace_cli.terminal import progress_bar, warn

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


def _read_catalog(file: Path, settings: "Settings", item_column: str | None) -> "Catalog":
    from headrace.data.catalog import Catalog
    from headrace.events.catalogs.files import read_listings
    from headrace_cli.reports import warn_of_refusals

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


def _read_store(settings: "Settings") -> "Log":
    from headrace.store.histories.suppression import NEVER
    from headrace.store.store import Store
    from headrace_batch.evaluation.protocol import Log

    with Store.open(settings) as store:
        log = Log(*store.histories.everything(until=NEVER))
    if not len(log.histories):
        raise HeadraceError("the store holds no events; import some, or name a file")
    return log


def _track(label: str, steps: Sequence[Step]) -> Iterator[Step]:
    from headrace_cli.terminal import err, progress_bar

    if steps and not err.is_terminal:
        err.print(f"{label}...")
    with progress_bar(label) as progress:
        for done, step in enumerate(steps):
            progress(done, len(steps))
            yield step


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HeadraceError(f"cannot write to {folder}: {error.strerror}; see --out") from None


def tuning_lines(found: "Tuning") -> list[str]:
    """All of it is TOML."""
    from headrace_batch.evaluation.tables import change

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
            f"# On later events, {winner} changed NDCG by {change(found.lift)}.",
            "# That is no clear gain: the present settings are as good. Keep them.",
        ]
    return [
        *lines,
        f"# Confirmed on later events: NDCG {change(found.lift)}.",
        "# Put these in headrace.toml, refit, and restart the workers.",
        *_assignments(found.changes),
    ]


def _assignments(changes: dict[str, float]) -> list[str]:
    return [f"{name} = {value}" for name, value in changes.items()]
