"""The container engine: Docker or podman, as $ENGINE says."""

import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENGINE = os.environ.get("ENGINE") or ("docker" if shutil.which("docker") else "podman")
PODMAN = Path(ENGINE).name == "podman"
STAND_IN = "headrace.stand-in"
"""The label of an image that has only the name of the real one."""


def run(*command, **options):
    """What the command printed. Its errors go to the terminal."""
    options = {"stdout": subprocess.PIPE, "text": True, "check": True} | options
    return subprocess.run(command, **options).stdout


def engine(*words, **options):
    return run(ENGINE, *words, **options)


def build(name, context, *words):
    more = shlex.split(os.environ.get("BUILD_OPTIONS", ""))
    engine("build", "--tag", name, *more, *words, context, stdout=None)


def exists(image):
    return subprocess.run([ENGINE, "image", "inspect", image], capture_output=True).returncode == 0


def is_stand_in(image):
    return exists(image) and STAND_IN in engine("image", "inspect", image)


def wait(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not so after {seconds} seconds"
        time.sleep(1)
    return result
