"""`setup`, `traffic` and `compile`."""

import logging
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from headrace_cli.context import CommandContext
from headrace_cli.options import KAFKA, REDIS, with_settings
from headrace_cli.terminal import say

app = typer.Typer()


@app.command()
@with_settings(KAFKA)
def setup(
    context: CommandContext,
    keys: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a settings file with random API keys."),
    ] = None,
) -> None:
    """Create the events' topic and the journal. Whatever exists is left as it is."""
    from headrace_cli.setup import ensure_keys, ensure_topic

    topic = ensure_topic(context.settings)
    say(f"The topic {topic.name} has {topic.partitions} partitions")
    say(f"The journal is the topic {context.settings.journal_topic}")
    if keys:
        say(f"New API keys are in {keys}" if ensure_keys(keys) else f"{keys} is left as it is")


@app.command()
@with_settings(REDIS)
def traffic(
    context: CommandContext, url: Annotated[str, typer.Argument(help="Where the API is.")]
) -> None:
    """Send a simulated shop's traffic to the API. The store must be empty at first."""
    from headrace_cli.demo.traffic import send_traffic

    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    send_traffic(url, context.settings, stop)


@app.command("compile")
def compile_ahead() -> None:
    """Compile the kernels now, so that no later command waits."""
    from headrace_cli.compile import compile_kernels
    from headrace_cli.logs import configure_logs

    configure_logs(logging.WARNING)
    compile_kernels()
    say("The kernels are compiled")
