"""`catalog`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.errors import HeadraceError
from headrace.reports.words import utc_time
from headrace_cli.context import CommandContext
from headrace_cli.options import COLUMNS, REDIS, ROWS_REFUSED, DryRun, with_settings
from headrace_cli.terminal import say, show_table

if TYPE_CHECKING:
    from headrace.events.edits import Edit

app = typer.Typer()

_READING = {
    name: COLUMNS[name]
    for name in ("columns", "time_format", "time_zone", "decimal_mark", "encoding", "sheet")
}
_FILE_HELP = "A table, a shop's export, or a Google Merchant feed; - for stdin."
_COLUMN_HELP = "A field by a column or a condition, as in 'hidden=online != 1'; repeatable."
_TIMES = ("available from (UTC)", "expires (UTC)")
_FIELDS = ("line", "item", "title", "categories", "group", *_TIMES, "hidden", "attributes")


@app.command()
@with_settings(REDIS, _READING, fills=True)
def catalog(
    context: CommandContext,
    file: Annotated[Path, typer.Argument(help=_FILE_HELP)],
    item_column: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The column with the item's id.")
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=TEXT", help=_COLUMN_HELP)
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Add or update items. A row may give a title, categories, attributes, a group and more."""
    from headrace.events.batch import FIRST_ROWS, RejectedRow
    from headrace.events.catalogs.files import read_listings
    from headrace_cli.file_notes import warn_of_refusals
    from headrace_stream.changes.items import Change, Mode, change_items

    definitions = dict(context.settings.catalog_columns)
    for field, equals, text in (each.partition("=") for each in column or ()):
        if not (equals and re.fullmatch(r"[\w -]+", field)):
            raise HeadraceError("--column takes FIELD=TEXT, as in --column 'hidden=online != 1'")
        definitions[field.strip()] = text.strip()
    settings = context.settings.model_copy(update={"catalog_columns": definitions})
    edits, lines, refused, refusals, notes = read_listings(file, settings, item_column)
    if hidden := len({edit.item for edit in edits if edit.fields.get("hidden")}):
        notes.append(f"items that it hides: {hidden:,}")
    for note in notes:
        say(f"{file}: {note}")
    if dry_run:
        show_table(map(_as_row, lines[:FIRST_ROWS], edits), _FIELDS)
        say(f"{file}: {len(edits):,} rows read, {refused:,} refused; nothing was written")
    else:
        with context.open_journal() as journal:
            changes = [Change(edit.item, edit) for edit in edits]
            changed, late = change_items(journal, changes, Mode.MERGE)
            refusals += [RejectedRow(lines[at], b"", str(error)) for at, error in late.items()]
            refused += len(late)
            say(
                f"{file}: {len(edits) - len(late):,} rows read, {refused:,} refused; "
                f"{changed:,} items changed, {context.store.catalog.size():,} in the catalogue"
            )
    warn_of_refusals(file, refused, refusals)
    if refusals:
        raise typer.Exit(ROWS_REFUSED)


def _as_row(line: int, edit: "Edit") -> tuple[object, ...]:
    listing = edit.onto(None)
    times = listing.available_from, listing.expires
    return (
        line,
        listing.item,
        listing.title,
        "|".join(listing.categories),
        listing.group or "",
        *("" if time is None else utc_time(int(time * 10**6)) for time in times),
        str(edit.fields.get("hidden", "")).lower(),
        ", ".join(f"{name}={value!r}" for name, value in listing.attributes.items()),
    )
