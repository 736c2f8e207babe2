"""What the image rests on: a lock, kernels compiled ahead, a read-only cache and a CPU limit."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from headrace.kernels import cpus

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())

TOY = """
import errno, os, sys
from headrace.kernels.jit import kernel

def refuse_writes(event, details):
    if event == "os.mkdir" or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(errno.EROFS, "Read-only file system")

if "read-only" in sys.argv:  # Permissions would not stop root.
    sys.addaudithook(refuse_writes)

@kernel
def double(number):
    return 2 * number

print(double(21), len(double.stats.cache_hits))
"""

THREADS = """
import pathlib, sys
from headrace.kernels import cpus
from headrace_cli.main import app

cpus.CGROUP = pathlib.Path(sys.argv[1])
app(["catalog", "--help"], standalone_mode=False)
import faiss, polars, scipy.linalg, threadpoolctl
from headrace.kernels.jit import cores

pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
sys.stderr.write(str({cores(), faiss.omp_get_max_threads(), polars.thread_pool_size(), *pools}))
"""


@pytest.mark.slow
def test_the_compile_step_reaches_every_kernel_of_the_services():
    printed = subprocess.check_output([sys.executable, Path(__file__).with_name("unreached.py")])
    _, reached, *missed = printed.decode().split()
    assert int(reached) > 100
    assert missed == [], "add an exercise to headrace_cli/compile.py"


def test_kernels_load_from_a_read_only_cache_and_run_without_one(tmp_path):
    (tmp_path / "toy.py").write_text(TOY)

    def answer_and_cache_hits(*words, cache=""):
        command = [sys.executable, tmp_path / "toy.py", *words]
        return subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}).split()

    cache = str(tmp_path / "kernels")
    assert answer_and_cache_hits("read-only") == [b"42", b"0"]
    assert answer_and_cache_hits(cache=cache) == [b"42", b"0"]
    assert answer_and_cache_hits("read-only", cache=cache) == [b"42", b"1"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "9900000 100000"}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({}, 8),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
def test_the_cpu_limit_is_read_from_either_version_of_cgroups(
    tmp_path, monkeypatch, files, expected
):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cpus, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert cpus.cpu_count() == expected


def test_every_thread_pool_follows_the_cpu_limit(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    around = {name: text for name, text in os.environ.items() if not name.endswith("_THREADS")}
    done = subprocess.run(
        [sys.executable, "-c", THREADS, tmp_path], env=around, capture_output=True
    )
    assert done.stderr == b"{1}"


def test_the_build_context_holds_all_that_the_wheel_needs():
    packages = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", PYPROJECT["project"]["readme"], "infra/image"}
    needed |= {Path(package).parts[0] for package in packages}
    assert set(re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text())) == needed


def test_the_lock_has_a_hashed_version_that_fits_each_requirement():
    lock = (ROOT / "infra/image/constraints.txt").read_text()
    pinned = dict(re.findall(r"(?m)^(\S+)==(\S+) \\\n +--hash=sha256:", lock))
    excluded = re.findall(r"(?m)^[\w-]+", (ROOT / "infra/image/excludes.txt").read_text())
    required = list(PYPROJECT["project"]["dependencies"])
    for extra, more in PYPROJECT["project"]["optional-dependencies"].items():
        required += more if extra not in ("bench", "dev") else []
    for requirement in map(Requirement, required):
        name = canonicalize_name(requirement.name)
        assert (name in pinned) != (name in excluded), f"{name}: run `make lock`"
        assert name in excluded or pinned[name] in requirement.specifier, f"{name}: run `make lock`"
    assert "/" not in lock, "it names a registry or a path"
