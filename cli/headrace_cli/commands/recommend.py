"""`recommend` and `predict`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from headrace.placements import PLACEMENTS, check_seen, placement_named, window_days
from headrace_cli.options import REDIS, AsJson, with_settings

if TYPE_CHECKING:
    from headrace.settings import Settings

app = typer.Typer()


@app.command()
@with_settings(REDIS)
def recommend(
    settings: "Settings",
    user: Annotated[str, typer.Argument(help="The user's id.")],
    k: Annotated[
        int | None, typer.Option("-k", min=1, help="How many items; list_size by default.")
    ] = None,
    placement: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(PLACEMENTS)}.")
    ] = None,
    seen: Annotated[
        str | None, typer.Option(metavar="HOW", help="hide, keep or only the user's own items.")
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="DAYS", help="What bestsellers counts, such as 7d or 24h.")
    ] = None,
    stored: Annotated[
        bool, typer.Option("--stored", help="The list as the worker last published it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Rank items for a user, now."""
    from headrace.errors import HeadraceError
    from headrace.store.serving.answers import fresh_list, stored_list
    from headrace.store.store import Store
    from headrace_cli.terminal import say, show_json, show_table

    options: dict[str, Any] = {}
    if placement is not None:
        placement_named(placement)
        options["placement"] = placement
    if seen is not None:
        check_seen(seen)
        options["seen"] = seen
    if window is not None:
        options["window"] = window_days(window)
    if stored and options:
        raise HeadraceError(f"--stored shows a list that is made already; drop --{min(options)}")
    with Store.open(settings) as store:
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
    settings: "Settings",
    user: Annotated[str, typer.Argument(help="The user's id.")],
    items: Annotated[list[str], typer.Argument(metavar="ITEM...", help="The items' ids.")],
    as_json: AsJson = False,
) -> None:
    """Predict the rating that a user would give each item."""
    from headrace.store.serving.answers import fresh_ratings
    from headrace.store.store import Store
    from headrace_cli.terminal import say, show_json, show_table

    with Store.open(settings) as store:
        answer = fresh_ratings(store, settings, user, items)
    if as_json:
        show_json(answer)
        return
    say(f"generation: {answer.generation}")
    show_table([(each.item, f"{each.rating:.2f}") for each in answer.items], ("item", "rating"))
