"""`placements`."""

import json
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from headrace_cli.context import CommandContext
from headrace_cli.options import REDIS, with_settings
from headrace_cli.terminal import say

app = typer.Typer()

_FILE_HELP = "TOML or JSON, with a table for each name. Those that it lacks are removed."


@app.command()
@with_settings(REDIS)
def placements(
    context: CommandContext,
    file: Annotated[
        Path | None, typer.Argument(help=_FILE_HELP, exists=True, dir_okay=False)
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check FILE and say what it would change.")
    ] = False,
) -> None:
    """Set the site's own placements from a file, or print them as JSON."""
    if file is None:
        print(json.dumps(msgspec.to_builtins(context.store.placements.read().current), indent=2))
        return
    from headrace_cli.placement_files import apply_file

    say(f"{file}: {apply_file(context, file, dry_run)}")
