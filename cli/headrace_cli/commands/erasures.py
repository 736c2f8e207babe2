"""`forget` and `purge`."""

from typing import Annotated

import typer

from headrace.errors import HeadraceError
from headrace.reports.words import counted
from headrace_cli.context import CommandContext
from headrace_cli.options import REDIS, with_settings
from headrace_cli.terminal import say

app = typer.Typer()


def checked_id(text: str) -> str:
    """Refuses an empty id, which usually comes from a shell variable that is not set."""
    if not text or text != text.encode(errors="replace").decode():
        raise typer.BadParameter("it is empty, or not UTF-8")
    return text


def _names(flag: str, text: str) -> object:
    return typer.Option(flag, metavar="TEXT", parser=checked_id, help=f"{text}; repeatable.")


@app.command()
@with_settings(REDIS)
def forget(
    context: CommandContext,
    user: Annotated[str, typer.Argument(parser=checked_id, metavar="USER", help="The user's id.")],
    for_good: Annotated[
        bool, typer.Option("--for-good", help="Keep their later events out too.")
    ] = False,
    lift: Annotated[
        bool, typer.Option("--lift", help="Erase nothing, and end an earlier --for-good.")
    ] = False,
) -> None:
    """Erase a user. That is their history, list, dead letters and aliases."""
    from headrace_stream.changes import erase

    if for_good and lift:
        raise HeadraceError("--lift undoes --for-good; give only one of them")
    with context.open_journal() as journal:
        if lift:
            count = erase.lift(journal, user)
            done = f"Lifted for {counted(count, 'id')}" if count else "Nothing to lift"
            return say(f"{done}: new events of {user} are stored")
        events, letters, aliases = erase.forget(journal, user, for_good)
        topic = journal.settings().kafka_list_topic
    told = f"; a tombstone is on {topic}" if topic else ""
    linked = f" and {len(aliases):,} linked ids" if aliases else ""
    say(f"Forgot {user}{linked}: {events:,} events and {letters:,} dead letters removed{told}")
    if for_good:
        say("Their later events are kept out, until you run this command with --lift.")


@app.command()
@with_settings(REDIS)
def purge(
    context: CommandContext,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From this time, such as 2026-03-01T14:00Z.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")] = None,
    types: Annotated[list[str] | None, _names("--type", "Of this event type")] = None,
    items: Annotated[list[str] | None, _names("--item", "Of this item")] = None,
    users: Annotated[list[str] | None, _names("--user", "Of this user")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Remove the events that meet every filter given, for good."""
    from headrace.store.histories.suppression import ALWAYS, NEVER
    from headrace_stream.changes import erase

    purged = erase.purge(
        context.store,
        context.settings,
        since=ALWAYS if since is None else _time("--since", since, context),
        until=NEVER if until is None else _time("--until", until, context),
        types=types or (),
        items=items or (),
        users=users or (),
        dry_run=dry_run,
    )
    done = "Would remove" if dry_run else "Removed"
    say(f"{done} {purged.events:,} events of {purged.users:,} users")
    if purged.events and not dry_run:
        say("Their lists are dropped, and workers make them again.")


def _time(flag: str, text: str, context: CommandContext) -> int:
    from headrace.events.cells.times import NO_TIME, read_time
    from headrace.events.cells.values import Invalid
    from headrace.settings.events import EventSettings

    try:
        time = read_time(text, EventSettings(time_zone=context.settings.time_zone))
    except Invalid:
        time = NO_TIME
    # 2026 or 20260301 would be a moment in 1970, and --since that would match everything.
    if time == NO_TIME or (text.strip().isdigit() and len(text.strip()) in (4, 6, 8, 14)):
        raise HeadraceError(
            f"{flag} {text!r} is not a clear time; write it as 2026-03-01 or 2026-03-01T14:00:00Z"
        )
    return time
