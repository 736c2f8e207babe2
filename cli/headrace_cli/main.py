"""The `headrace` command."""

import gc
import os
import sys

import typer

from headrace.errors import HeadraceError
from headrace.kernels.cpus import cpu_count
from headrace_cli.commands import (
    backups,
    catalog,
    demo,
    deployment,
    erasures,
    evaluate,
    import_export,
    placements,
    recommend,
    refit,
    repairs,
    services,
    up,
)
from headrace_cli.terminal import printable

app = typer.Typer(
    help="A streaming recommender: clicks on Kafka in, fresh top-k lists in Redis out.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They can show local variables, and so secrets.
)
# In the order of --help: trying it, filling it, running it, then looking after it.
for group in (
    demo,
    up,
    evaluate,
    import_export,
    catalog,
    placements,
    refit,
    recommend,
    services,
    deployment,
    backups,
    erasures,
    repairs,
):
    app.add_typer(group.app)


@app.callback()
def _follow_the_cpu_limit() -> None:
    # BLAS and faiss start a thread for each of the host's cores, whatever a container's limit.
    # They read this once, as they load, so it is set before any command imports them.
    for variable in "OMP_NUM_THREADS", "POLARS_MAX_THREADS":
        os.environ.setdefault(variable, str(cpu_count()))


def main() -> None:
    # Imports and batches make many objects and few cycles, so the default of 700 wastes time.
    gc.set_threshold(100_000)
    try:
        app(prog_name="headrace")
    except HeadraceError as error:
        sys.exit(f"headrace: {printable(str(error))}")
    finally:
        gc.freeze()  # Python then skips its last garbage collection, and exits sooner.
