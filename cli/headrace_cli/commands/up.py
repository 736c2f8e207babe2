"""`up`."""

from pathlib import Path
from typing import Annotated

import typer

from headrace_cli.context import CommandContext
from headrace_cli.options import API, KAFKA, with_settings

app = typer.Typer()


@app.command()
@with_settings(API, {"redis_url": "A Redis of your own, in place of the folder's."}, KAFKA)
def up(
    context: CommandContext,
    data: Annotated[Path, typer.Option(metavar="DIR", help="Where the store and backups are.")],
) -> None:
    """Run a whole site: Redis, the API and console, refits and backups."""
    from headrace_cli.up.folder import DataFolder
    from headrace_cli.up.supervisor import run_site

    with DataFolder(data) as folder:
        run_site(folder, folder.open_for_up(context.settings))
