"""`evaluate` and `tune`."""

import time
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from typer.core import TyperCommand

from headrace.models import MODELS
from headrace_cli.context import CommandContext
from headrace_cli.options import COLUMNS, FILE_HELP, RATINGS, REDIS, AsJson, with_settings
from headrace_cli.terminal import printable, say

app = typer.Typer()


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
    context: CommandContext,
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
    from headrace_batch.evaluation import evaluate as job
    from headrace_batch.evaluation.models import chosen_models
    from headrace_batch.evaluation.report import html_report
    from headrace_cli import quality

    names = [] if models is None else chosen_models(models)
    log = quality.read_log(file, context.settings)
    if catalog:
        log = log.with_catalog(quality.read_catalog(catalog, context.settings, catalog_id))
    with quality.writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
    found = job.evaluate(log, context.settings, k, samples, quality.track, names)
    encoded = msgspec.json.format(msgspec.json.encode(found)).decode()
    if as_json:
        print(encoded)
    else:
        quality.show_evaluation(found)
    with quality.writing_to(out):
        (out / "report.json").write_text(encoded + "\n", "utf-8")
        (out / "report.html").write_text(html_report(found, printable(file.name)), "utf-8")
    if not as_json:
        say(f"Plots and every interval: {out / 'report.html'} and {out / 'report.json'}")


@app.command()
@with_settings(REDIS, COLUMNS, RATINGS)
def tune(
    context: CommandContext,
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
    from headrace_cli import quality

    log = quality.read_log(file, context.settings) if file else quality.read_store(context.store)
    for line in quality.tuning_lines(
        tuning.tune(log, context.settings, deadline, quality.show_trial)
    ):
        say(line)
