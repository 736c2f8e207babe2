"""An earlier release, unpacked from git's history. A ratio to it does not move with the host."""

import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

from platformdirs import user_cache_path

from bench.harness.measure import require

COMMIT = "fefabf2"
NAME = f"release {COMMIT}"
FOLDERS = "core", "stream", "batch", "cli"
REQUIRED = (
    *("cloudpickle", "confluent-kafka", "fastavro", "loky", "lz4", "msgpack"),
    *("pydantic-settings", "python-dotenv", "zstandard"),
)
"""The packages that it needs and this version does not."""


def folders():
    """Where its packages are. They are kept, since its kernels take a minute to compile."""
    tree = user_cache_path("headrace", ensure_exists=True) / f"release-{COMMIT}"
    if not tree.exists():
        command = ["git", "archive", COMMIT, *FOLDERS]
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        require(
            not archive.returncode,
            f"git cannot read commit {COMMIT}; use a full clone, or add --no-release",
        )
        unfinished = Path(mkdtemp(dir=tree.parent))
        subprocess.run(["tar", "x"], cwd=unfinished, input=archive.stdout, check=True)
        install = ["install", "--quiet", "--no-deps", "--target", unfinished / "required"]
        subprocess.run([sys.executable, "-m", "pip", *install, *REQUIRED], check=True)
        unfinished.rename(tree)
    return [tree / folder for folder in (*FOLDERS, "required")]
