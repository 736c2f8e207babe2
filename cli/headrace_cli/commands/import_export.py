"""`import` and `export`."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from headrace.errors import HeadraceError
from headrace_cli.commands.erasures import checked_id
from headrace_cli.context import CommandContext
from headrace_cli.options import (
    COLUMNS,
    FILE_HELP,
    RATINGS,
    REDIS,
    ROWS_REFUSED,
    DryRun,
    with_settings,
)
from headrace_cli.terminal import progress_bar, say, warn

app = typer.Typer()


@app.command("import")
@with_settings(REDIS, COLUMNS, RATINGS, fills=True)
def import_files(
    context: CommandContext,
    files: Annotated[list[Path], typer.Argument(help=FILE_HELP)],
    dry_run: DryRun = False,
) -> None:
    """Load history in bulk. Loading a file twice does no harm."""
    if dry_run:
        from headrace_cli.dry_run import try_files

        raise typer.Exit(try_files(files, context.settings))

    # To erase a user, the store must have all their aliases. It must also know of a lifted ban.
    if context.settings.forget_event or context.store.histories.any_erased():
        with context.open_journal() as journal:
            journal.try_to_catch_up()
    refused = sum(_import(context, file) for file in files)
    if context.settings.rating_scale:
        say("The scale is not stored with the events: `headrace refit` needs rating_scale too.")
    if refused:
        raise typer.Exit(ROWS_REFUSED)


def _import(context: CommandContext, path: Path) -> int:
    """Returns the number of refused rows."""
    from headrace_batch.importing import import_file
    from headrace_cli.file_notes import skipped, tell_of_import

    with progress_bar(path.name) as progress:
        report = import_file(context.store, path, context.settings, progress)
    if report.forgotten:
        from headrace_stream.changes.erase import send_tombstones

        send_tombstones(context.store, context.settings, report.forgotten)
    say(
        f"{path}: {report.stored:,} events stored, {report.duplicates:,} duplicates, "
        f"{skipped(len(report.file.skips))}{report.file.refused:,} refused"
    )
    tell_of_import(path, report, context.settings)
    return report.file.refused


@app.command()
@with_settings(REDIS)
def export(
    context: CommandContext,
    user: Annotated[
        str | None,
        typer.Option(
            metavar="ID", parser=checked_id, help="Write all of this user's data instead, as JSON."
        ),
    ] = None,
) -> None:
    """Write every event to stdout, as JSON Lines for import."""
    if user:
        from headrace.store.serving.recent import user_data

        data = msgspec.json.encode(user_data(context.store, user, count=None))
        return typer.echo(msgspec.json.format(data))

    from headrace_batch.exporting import export_events, export_links

    # An empty export is an error, so that `export > new && mv new old` keeps the old one.
    if not export_events(context.store, sys.stdout.buffer) and not context.store.aliases.count():
        raise HeadraceError("the store has no events; check redis_url and key_prefix")
    # `import` takes links only with identify_event, since any browser could forge one.
    if context.settings.identify_event:
        export_links(context.store, sys.stdout.buffer)
    elif count := context.store.aliases.count():
        warn(
            f"{count:,} links are left out, since identify_event is not set; "
            "give export and import --set identify_event=identify to carry them"
        )
    sys.stdout.buffer.flush()
