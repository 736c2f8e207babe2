"""`recommend` and `predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from headrace.errors import HeadraceError
from headrace.placements.built_in import PLACEMENTS, check_seen, window_days
from headrace.reports.words import counted
from headrace_cli.context import CommandContext
from headrace_cli.options import REDIS, AsJson, with_settings
from headrace_cli.terminal import progress_bar, say, show_json, show_table, warn

app = typer.Typer()


@app.command()
@with_settings(REDIS)
def recommend(
    context: CommandContext,
    user: Annotated[str | None, typer.Argument(help="The user's id; none with --all.")] = None,
    k: Annotated[
        int | None, typer.Option("-k", min=1, help="How many items; list_size by default.")
    ] = None,
    placement: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"One of your own, or {', '.join(PLACEMENTS)}."),
    ] = None,
    condition: Annotated[
        str | None,
        typer.Option("--filter", metavar="SQL", help="A condition, such as 'price < 20'."),
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME:VALUE", help="For a condition's param.NAME.")
    ] = None,
    seen: Annotated[
        str | None, typer.Option(metavar="HOW", help="hide, keep or only the user's own items.")
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="DAYS", help="What bestsellers counts, such as 7d or 24h.")
    ] = None,
    storefront: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose best sellers and trends to follow.")
    ] = None,
    params: Annotated[
        list[str] | None,
        typer.Option("--param", metavar="NAME:VALUE", help="What conditions read as param.NAME."),
    ] = None,
    stored: Annotated[
        bool, typer.Option("--stored", help="The list as the worker last published it.")
    ] = False,
    as_json: AsJson = False,
    everyone: Annotated[
        bool, typer.Option("--all", help="Write every account's list to --out.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Ends in .csv, .jsonl or .parquet."),
    ] = None,
    fields: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="More columns of --out, such as price,image."),
    ] = None,
    max_share: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The most of all lists that hold one item, as 0.1."),
    ] = None,
) -> None:
    """Rank items now, for a user or for everyone."""
    options: dict[str, Any] = {}
    if placement is not None:
        options["placement"] = placement
    if condition:
        options["filters"] = (condition,)
    if param:
        options["params"] = tuple(pair.partition(":")[::2] for pair in param)
    if seen is not None:
        check_seen(seen)
        options["seen"] = seen
    if window is not None:
        options["window"] = window_days(window)
    if storefront:
        options["storefront"] = storefront
    if params:
        if not all(":" in pair[1:] for pair in params):
            raise typer.BadParameter("--param takes NAME:VALUE, such as store:s3")
        options["params"] = tuple(pair.partition(":")[::2] for pair in params)
    if everyone:
        if out is None or user is not None or stored or as_json:
            raise typer.BadParameter("--all takes --out FILE, and no user, --stored or --json")
        _write_all(context, out, k or context.settings.list_size, options, fields, max_share)
    elif user is None or any(each is not None for each in (out, fields, max_share)):
        raise typer.BadParameter("give a user, or else --all for --out, --fields and --max-share")
    else:
        _show_one(context, user, k, options, stored, as_json)


def _write_all(
    context: CommandContext,
    out: Path,
    k: int,
    options: dict[str, Any],
    fields: str | None,
    max_share: float | None,
) -> None:
    from headrace.data.query import Query
    from headrace_batch.all_lists import write_lists

    names = None if fields is None else list(filter(None, map(str.strip, fields.split(","))))
    with progress_bar("Lists") as progress:
        done = write_lists(
            context.store, context.settings, Query(k, **options), out, names, max_share, progress
        )
    say(f"{out}: {counted(done.lists, 'list')} of {counted(done.items, 'item')} in all")
    if done.lists:
        say(f"The commonest item, {done.commonest}, is in {done.most:,} of them.")
        say("--max-share limits that, for all but pinned items.")
    if done.short or done.empty:
        warn(
            f"Too few items qualify: {done.short:,} of the lists have fewer than {k}, and "
            f"{counted(done.empty, 'account')} got none."
        )
    if done.escaped_ids:
        warn(
            f"In {counted(done.escaped_ids, 'row')} an id has gained a leading ', so that a "
            "spreadsheet does not take it for a formula. JSON Lines and Parquet keep ids unchanged."
        )


def _show_one(
    context: CommandContext,
    user: str,
    k: int | None,
    options: dict[str, Any],
    stored: bool,
    as_json: bool,
) -> None:
    from headrace.store.serving.answers import fresh_list, stored_list

    if stored and options:
        flag = min(options).removesuffix("s")
        raise HeadraceError(f"--stored shows a list that is made already; drop --{flag}")
    store, settings = context.store, context.settings
    if not stored:
        answer = fresh_list(store, settings, user, k or settings.list_size, **options)
    elif published := stored_list(store, user):
        answer = published | {"items": published["items"][:k]}
    else:
        raise HeadraceError(f"no list is stored for {user}; without --stored, one is made now")
    if as_json:
        show_json(answer)
        return
    say(f"source: {answer['source']}, generation: {answer['generation'] or 'none yet'}")
    ranked = enumerate(answer["items"], start=1)
    rows = [(rank, entry["item"], f"{entry['score']:.3f}") for rank, entry in ranked]
    show_table(rows, header=("rank", "item", "score"))


@app.command()
@with_settings(REDIS)
def predict(
    context: CommandContext,
    user: Annotated[str, typer.Argument(help="The user's id.")],
    items: Annotated[list[str], typer.Argument(metavar="ITEM...", help="The items' ids.")],
    as_json: AsJson = False,
) -> None:
    """Predict the rating that a user would give each item."""
    from headrace.store.serving.answers import fresh_ratings

    answer = fresh_ratings(context.store, context.settings, user, items)
    if as_json:
        show_json(answer)
        return
    say(f"generation: {answer.generation}")
    show_table([(each.item, f"{each.rating:.2f}") for each in answer.items], ("item", "rating"))
