"""`python -m bench NAME ...` runs a benchmark, and with no name lists them.

A benchmark is a module with `add_options(parser)` and `run(given)`. Its docstring is its help.
"""

import argparse
import ast
import logging
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

FOLDERS = {
    "accuracy": "quality signals models ratings challengers cold_start exploration thirty_days "
    "experiments stored_lists papers",
    "scale": "width predict growth cluster large_catalogue generation_load monitoring_cost "
    "dask_refit merchandising large_site",
    "faults": "whole_loop fake_users gate drills",
}
MODULES = {"speed": "bench.speed.rows"} | {
    name: f"bench.{folder}.{name}" for folder, names in FOLDERS.items() for name in names.split()
}


def summary(module):
    """Read from the source, since an import would need every peer."""
    source = Path(find_spec(module).origin).read_text("utf-8")
    return ast.get_docstring(ast.parse(source)).partition("\n")[0]


def main(name=None, *arguments):
    if name not in MODULES:
        for known, module in MODULES.items():
            print(f"{known:17}{summary(module)}")
        if name not in (None, "-h", "--help"):
            sys.exit(f"There is no benchmark named {name}; use one of those above.")
        return
    benchmark = import_module(MODULES[name])
    parser = argparse.ArgumentParser(
        f"python -m bench {name}",
        description=benchmark.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    benchmark.add_options(parser)
    benchmark.run(parser.parse_args(arguments))


if __name__ == "__main__":
    # These would tie the peers' BLAS to another processor's kernels. It reads them as it loads.
    for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(variable, None)

    from headrace_cli.logs import configure_logs

    configure_logs(logging.WARNING)
    main(*sys.argv[1:])
