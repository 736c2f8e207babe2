"""`backfill` and `dead-letters`."""

from typing import TYPE_CHECKING, Annotated

import typer

from headrace.reports.words import utc_time
from headrace_cli.context import CommandContext
from headrace_cli.options import COLUMNS, REDIS, ROWS_REFUSED, AsJson, with_settings
from headrace_cli.terminal import say, show_json, show_table

if TYPE_CHECKING:
    from headrace.store.histories.dead_letters import DeadLetter

app = typer.Typer()

_BYTES_SHOWN = 200


@app.command()
@with_settings(REDIS)
def backfill(
    context: CommandContext,
    rate: Annotated[int, typer.Option(min=1, help="The most lists a second.")] = 5000,
    everyone: Annotated[
        bool, typer.Option("--all", help="Also for users who have a history and no list.")
    ] = False,
) -> None:
    """Make stored lists again with the present model."""
    from headrace_stream.jobs import backfill

    published, overtaken = backfill.backfill(context.store, context.settings, rate, everyone)
    say(f"{published:,} lists published; {overtaken:,} were newer or gone, and left alone")


@app.command("dead-letters")
@with_settings(REDIS, COLUMNS)
def dead_letters(
    context: CommandContext,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list.")] = 20,
    replay: Annotated[
        bool, typer.Option("--replay", help="Store all that the present settings can read.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the records that could not be read, or replay them."""
    if replay:
        return _replay(context, as_json)
    letters, counts = context.store.dead_letters.read(limit), context.store.dead_letters.counts()
    if as_json:
        return show_json({**counts._asdict(), "letters": list(map(_as_json, letters))})
    say(f"{counts.kept:,} dead letters kept, {counts.evicted:,} evicted")
    if letters:
        show_table(map(_as_row, letters), header=("origin", "sent (UTC)", "reason", "record"))


def _replay(context: CommandContext, as_json: bool) -> None:
    from headrace_stream.jobs.retry_dead_letters import retry_dead_letters

    done = retry_dead_letters(context.store, context.settings)
    if as_json:
        show_json(done._asdict())
    else:
        say(f"{done.removed:,} letters replayed, {done.stored:,} events stored, {done.left:,} left")
    if done.left:
        raise typer.Exit(ROWS_REFUSED)


def _as_json(letter: "DeadLetter") -> dict[str, object]:
    """`raw` and `key` come out in base64, since they need not be text."""
    return {**letter._asdict(), "text": _text(letter.raw)}


def _as_row(letter: "DeadLetter") -> tuple[str, str, str, str]:
    when = utc_time(letter.record_time * 1000) if letter.record_time else ""
    record = _text(letter.raw[:_BYTES_SHOWN]) + "…" * (len(letter.raw) > _BYTES_SHOWN)
    return letter.origin, when, letter.reason, record


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
