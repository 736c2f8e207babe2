"""The refit on a Dask cluster, where each worker holds one shard of the users."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from headrace.errors import HeadraceError


def cluster_module() -> ModuleType:
    """The only module that needs Dask, which is optional."""
    if not find_spec("distributed"):
        raise HeadraceError(
            "a refit on Dask (dask_address) needs the `dask` extra, which is not installed; "
            'run pip install ".[dask]" in Headrace\'s source folder, here and on every Dask worker'
        )
    return import_module("headrace_batch.distributed.cluster")
