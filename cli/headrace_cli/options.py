"""What commands share, above all the flags by which they take settings."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from headrace.errors import HeadraceError
from headrace_cli.context import CommandContext

Command = Callable[..., None]

FILE_HELP = "CSV, JSON, Parquet, Avro or xlsx, packed or not; a folder; or - for standard input."
ROWS_REFUSED = 3
"""The exit status when a file's good rows were taken and its bad ones were not."""

# Settings common enough for a flag of their own, with its help.
REDIS = {"redis_url": "Where Redis is."}
KAFKA = {"kafka_bootstrap": "Kafka's brokers, as host:port.", "kafka_topic": "The events' topic."}
API = {
    "api_port": "The port; 8000 by default.",
    "api_host": "The address; any but loopback needs keys.",
    "api_processes": "How many processes answer.",
}
RATINGS = {"rating_scale": "The lowest and highest rating, such as 1-5. Values are then ratings."}
COLUMNS = {
    "preset": "segment, rudderstack, snowplow, ga4 or personalize.",
    "user_field": "The column or field with the user.",
    "item_field": "The one with the item.",
    "timestamp_field": "The one with the time.",
    "event_field": "The one with the event's type.",
    "value_field": "The one with the event's number.",
    "id_field": "The one with the event's own id.",
    "list_field": "The one with the list that led to the event.",
    "order_field": "The one with the id of the event's order.",
    "price_field": "The one with the item's unit price.",
    "currency_field": "The one with the price's currency.",
    "storefront_field": "The one with the shop or edition.",
    "progress_field": "The one with the share that was watched or read.",
    "cancelled_field": "The one that marks an order as cancelled, as Status or Status=closed,lost.",
    "default_event": "The type of rows that name none, such as purchase.",
    "item_separator": "What stands between several items in one cell.",
    "time_format": "Such as seconds, day-first, month-first or %Y%m%d.",
    "time_zone": "The zone of times that name none.",
    "decimal_mark": "point or comma.",
    "encoding": "Of a file that is not Unicode, such as cp1252.",
    "columns": "For a file with no header, such as user,item,timestamp.",
    "sheet": "The sheet of a workbook.",
}
_OPTIONAL_FIELDS = {name for name in COLUMNS if "_field" in name} - {"user_field", "item_field"}
_OPTIONAL_FIELDS.add("item_separator")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show how the first records are read, and write nothing.")
]
Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings file; headrace.toml by default."),
]
Data = Annotated[
    Path | None, typer.Option("--data", metavar="DIR", help="The folder of `headrace up`.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any setting; repeatable.")
]


def with_settings(*groups: Mapping[str, str], fills: bool = False) -> Callable[[Command], Command]:
    """Gives a command the groups' flags, `--set` and `--config`, in place of its first parameter.

    That parameter receives a `CommandContext` with the loaded settings. Only a command that `fills`
    a store may make a new one with `--data`, so that a typing error does not pass for an erasure.
    """
    named = {name: text for group in groups for name, text in group.items()}
    options: dict[str, object] = {
        name: Annotated[str | None, typer.Option(_flag(name), metavar="TEXT", help=text)]
        for name, text in named.items()
    }
    options |= {"assignments": Assignments, "config": Config}
    if REDIS in groups:
        options["folder"] = Data

    def decorate(command: Command) -> Command:
        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def run(config: Path | None, assignments: list[str] | None, **arguments: Any) -> None:
            from headrace.settings.loading import load_settings
            from headrace_cli.logs import configure_logs

            configure_logs()
            flags = dict(map(_split, assignments or []))
            given = {name: text for name in named if (text := arguments.pop(name)) is not None}
            # Empty text unsets any other setting, but an empty name of a column reads nothing.
            unread = {name: "" for name in _OPTIONAL_FIELDS if given.get(name) == ""}
            with CommandContext(
                load_settings(config, flags | given).model_copy(update=unread)
            ) as context:
                if path := arguments.pop("folder", None):
                    from headrace_cli.up.folder import DataFolder

                    folder = context.enter_context(DataFolder(path))
                    context.settings = folder.open_for_command(context.settings, fills)
                command(context, **arguments)

        _, *own = inspect.signature(command).parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for name, option in options.items()
        ]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return run

    return decorate


def _flag(setting: str) -> str:
    """A file's fields are its columns: `item_field` is `--item-column`. `api_port` is `--port`."""
    return "--" + setting.removeprefix("api_").replace("_field", "_column").replace("_", "-")


def _split(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise HeadraceError("--set takes NAME=VALUE, as in --set list_size=50")
    return name.strip().replace("-", "_"), value
