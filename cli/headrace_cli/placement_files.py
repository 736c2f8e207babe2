"""Setting a site's own placements from a file."""

from pathlib import Path

import msgspec

from headrace.errors import HeadraceError
from headrace.placements.definition import SitePlacement, SitePlacements
from headrace.ranking.checks import check_stored
from headrace.store.placements import PlacementSet
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace_cli.context import CommandContext
from headrace_stream.changes.site import read_placements, replace_placements

_MOST_FILE_BYTES = 5_000_000


def apply_file(context: CommandContext, file: Path, dry_run: bool) -> str:
    """Says what changed, or what would change."""
    wanted = _read(file)
    with context.open_journal() as journal:
        before = context.store.placements.read() if dry_run else read_placements(journal)
        before.followed_by(wanted, before.stamp)  # It raises if the new set is not valid.
        engine = LoadedEngine.load(context.store, context.settings).engine
        engine.check_placements(wanted, before.changed_by(wanted))
        check_stored(context.settings.list_placement, wanted)
        if dry_run:
            return f"{_differences(before, wanted)}; nothing was written"
        if replace_placements(journal, before, wanted) is None:
            raise HeadraceError("someone changed the placements just now; run the command again")
    return _differences(before, wanted)


def _read(file: Path) -> SitePlacements:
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


def _differences(before: PlacementSet, wanted: SitePlacements) -> str:
    changed = before.changed_by(wanted)
    names = {
        "added": [name for name in changed if name not in before.saved],
        "changed": [name for name in changed if name in before.saved],
        "removed": [name for name in before.saved if name not in wanted],
    }
    told = [f"{what} {', '.join(some)}" for what, some in names.items() if some]
    return "; ".join(told) or "no change"
