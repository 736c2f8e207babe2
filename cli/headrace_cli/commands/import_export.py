"""`import` and `export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.errors import HeadraceError
from headrace_cli.options import (
    COLUMNS,
    FILE_HELP,
    RATINGS,
    REDIS,
    ROWS_REFUSED,
    DryRun,
    with_settings,
)

if TYPE_CHECKING:
    from headrace.settings import Settings

app = typer.Typer()


@app.command("import")
@with_settings(REDIS, COLUMNS, RATINGS)
def import_files(
    settings: "Settings",
    files: Annotated[list[Path], typer.Argument(help=FILE_HELP)],
    dry_run: DryRun = False,
) -> None:
    """Load history in bulk. Loading a file twice does no harm."""
    if dry_run:
        from headrace_cli.dry_run import try_files

        raise typer.Exit(try_files(files, settings))

    from headrace.store.store import Store
    from headrace_batch.importing import import_file
    from headrace_cli.reports import (
        skipped,
        tell_of_columns,
        tell_of_ratings,
        tell_of_skips,
        warn_of_refusals,
        warn_of_unknown_types,
    )
    from headrace_cli.terminal import progress_bar, say

    refused = 0
    with Store.open(settings) as store:
        if settings.forget_event:  # An erasure must know of every link.
            from headrace_stream.changes.journal import Journal

            with Journal(store, settings) as journal:
                journal.try_to_catch_up()
        for file in files:
            with progress_bar(file.name) as progress:
                report = import_file(store, file, settings, progress)
            if report.forgotten:
                from headrace_stream.changes.erase import send_tombstones

                send_tombstones(store, settings, report.forgotten)
            say(
                f"{file}: {report.stored:,} events stored, {report.duplicates:,} duplicates, "
                f"{skipped(len(report.skips))}{report.refused:,} refused"
            )
            tell_of_columns(file, report.columns, report.outsized, report.warnings)
            tell_of_ratings(file, report.ratings, settings)
            tell_of_skips(file, report.skips)
            warn_of_refusals(file, report.refused, report.refusals)
            warn_of_unknown_types(report.unknown_types)
            refused += report.refused
    if settings.rating_scale:
        say("The scale is not stored with the events: `headrace refit` needs rating_scale too.")
    if refused:
        raise typer.Exit(ROWS_REFUSED)


@app.command()
@with_settings(REDIS)
def export(settings: "Settings") -> None:
    """Write every event to stdout, as JSON Lines for import."""
    from headrace.store.store import Store
    from headrace_batch.exporting import export_events, export_links
    from headrace_cli.terminal import warn

    with Store.open(settings) as store:
        # So that `export > new && mv new old` never costs the last export.
        if not export_events(store, sys.stdout.buffer) and not store.aliases.count():
            raise HeadraceError("the store has no events; check redis_url and key_prefix")
        # Otherwise `import` would refuse them: in a raw log, any browser could have sent one.
        if settings.identify_event:
            export_links(store, sys.stdout.buffer)
        elif count := store.aliases.count():
            warn(
                f"{count:,} links are left out, since identify_event is not set; "
                "give export and import --set identify_event=identify to carry them"
            )
    sys.stdout.buffer.flush()
