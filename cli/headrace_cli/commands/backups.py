"""`backup` and `restore`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from headrace.errors import HeadraceError
from headrace_cli.context import CommandContext
from headrace_cli.options import REDIS, with_settings
from headrace_cli.terminal import say

app = typer.Typer()


@app.command()
@with_settings(REDIS)
def backup(
    context: CommandContext,
    file: Annotated[Path, typer.Argument(help="Where to write; an older backup is replaced.")],
    force: Annotated[
        bool,
        typer.Option("--force", help="Save it even with no events, or far fewer than FILE has."),
    ] = False,
) -> None:
    """Save all that cannot be rebuilt. Workers may keep running."""
    from headrace.store.backup import back_up

    say(f"{file}: saved {_contents(back_up(context.store, file, force))}")


@app.command()
@with_settings(REDIS, fills=True)
def restore(
    context: CommandContext,
    file: Annotated[Path, typer.Argument(help="What backup wrote.")],
    without_kafka: Annotated[
        bool, typer.Option("--without-kafka", help="The store is to leave its Kafka for good.")
    ] = False,
) -> None:
    """Fill an empty store from a backup, and refit it."""
    from headrace.store.restore import restore as restore_store
    from headrace_batch.refit import refit

    say(f"{file}: restored {_contents(restore_store(context.settings, file, not without_kafka))}")
    if not without_kafka:  # So that the model does not learn what was erased since.
        with context.open_journal() as journal:
            journal.try_to_catch_up()
    try:
        say(f"Generation {refit(context.store, context.settings).number} is serving.")
    except HeadraceError as error:
        say(f"The store is whole, but it has no model yet: {error}")
    say("Next, start the workers, which make the lists.")


def _contents(counts: Counter[str]) -> str:
    return (
        f"{counts['histories']:,} histories, {counts['mark']:,} erasure marks, "
        f"{counts['link']:,} aliases, {counts['item']:,} catalogue items, "
        f"{counts['dead-letters']:,} dead letters and {counts['positions']:,} Kafka positions"
    )
