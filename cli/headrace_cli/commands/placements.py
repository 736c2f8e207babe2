"""`placements`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.errors import HeadraceError
from headrace_cli.options import REDIS, with_settings

if TYPE_CHECKING:
    from headrace.placements.definition import SitePlacements
    from headrace.settings import Settings
    from headrace.store.placements import PlacementSet
    from headrace.store.store import Store

app = typer.Typer()

_FILE_HELP = "TOML or JSON, with a table for each name. Those that it lacks are removed."
_MOST_FILE_BYTES = 5_000_000


@app.command()
@with_settings(REDIS)
def placements(
    settings: "Settings",
    file: Annotated[
        Path | None, typer.Argument(help=_FILE_HELP, exists=True, dir_okay=False)
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check FILE and say what it would change.")
    ] = False,
) -> None:
    """Set the site's own placements from a file, or print them as JSON."""
    import msgspec

    from headrace.store.store import Store
    from headrace_cli.terminal import say

    with Store.open(settings) as store:
        if file is None:
            print(json.dumps(msgspec.to_builtins(store.placements.read().current), indent=2))
        elif dry_run:
            wanted = _read(file)
            _check(store, settings, before := store.placements.read(), wanted)
            say(f"{file}: {_differences(before, wanted)}; nothing was written")
        else:
            wanted = _read(file)
            say(f"{file}: {_differences(_apply(store, settings, wanted), wanted)}")


def _read(file: Path) -> "SitePlacements":
    import msgspec

    from headrace.placements.definition import SitePlacement

    with file.open("rb") as opened:
        content = opened.read(_MOST_FILE_BYTES + 1).removeprefix(b"\xef\xbb\xbf")
    if len(content) > _MOST_FILE_BYTES:
        raise HeadraceError(f"{file} is over {_MOST_FILE_BYTES:,} bytes; is it the right file?")
    if not content.strip():
        raise HeadraceError(f"{file} is empty; to remove every placement, give a file with {{}}")
    # TOML cannot begin with a brace.
    decode = msgspec.json.decode if content.lstrip().startswith(b"{") else msgspec.toml.decode
    try:
        tables = msgspec.to_builtins(decode(content))  # TOML's own dates become text.
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HeadraceError(f"{file} cannot be read as TOML or JSON: {error}") from None
    wanted = {}
    for name, table in tables.items():
        try:
            wanted[name] = msgspec.convert(table, SitePlacement)
        except msgspec.ValidationError as error:
            raise HeadraceError(f"{file}: placement {name!r}: {error}") from None
    return wanted


def _check(
    store: "Store", settings: "Settings", before: "PlacementSet", wanted: "SitePlacements"
) -> None:
    from headrace.store.serving.loaded_engine import LoadedEngine

    before.followed_by(wanted, before.stamp)
    LoadedEngine.load(store, settings).engine.check_placements(wanted, before.changed_by(wanted))


def _apply(store: "Store", settings: "Settings", wanted: "SitePlacements") -> "PlacementSet":
    """Returns the set that was replaced."""
    from headrace_stream.changes.journal import Journal
    from headrace_stream.changes.site import read_placements, replace_placements

    with Journal(store, settings) as journal:
        _check(store, settings, before := read_placements(journal), wanted)
        if replace_placements(journal, before, wanted) is None:
            raise HeadraceError("someone changed the placements just now; run the command again")
    return before


def _differences(before: "PlacementSet", wanted: "SitePlacements") -> str:
    changed = before.changed_by(wanted)
    names = {
        "added": [name for name in changed if name not in before.saved],
        "changed": [name for name in changed if name in before.saved],
        "removed": [name for name in before.saved if name not in wanted],
    }
    told = [f"{what} {', '.join(some)}" for what, some in names.items() if some]
    return "; ".join(told) or "no change"
