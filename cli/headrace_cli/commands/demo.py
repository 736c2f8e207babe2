"""`demo`."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from headrace_cli.context import CommandContext
from headrace_cli.options import COLUMNS, with_settings

app = typer.Typer()


@app.command()
@with_settings(COLUMNS)
def demo(
    context: CommandContext,
    file: Annotated[
        Path | None, typer.Argument(help="Your own log, in place of the simulated shop.")
    ] = None,
    kafka: Annotated[bool, typer.Option("--kafka", help="Stream through a local Kafka.")] = False,
    leave: Annotated[bool, typer.Option("--exit", help="Stop when done.")] = False,
) -> None:
    """See the whole loop, on local servers of its own."""
    # If it fails, the demo compiles everything itself, and shows the error.
    ahead = [sys.executable, "-m", "headrace_cli.demo.ranking_ahead"]
    with subprocess.Popen(ahead, stderr=subprocess.DEVNULL) as compiler:
        try:
            from headrace_cli.demo.tour import run_demo

            run_demo(context.settings, file, through_kafka=kafka, stay=not leave)
        finally:
            compiler.terminate()
