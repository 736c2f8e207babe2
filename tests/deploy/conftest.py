import json
import os
import subprocess
from pathlib import Path

import pytest

from headrace_cli.servers.install import conda_program

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def compose_config(tmp_path_factory):
    """The compose file as Compose resolves it, in a folder that has no developer's .env."""
    program = conda_program("docker-compose", "docker-compose")

    def config(*options, dot_env=None):
        folder = tmp_path_factory.mktemp("compose")
        (folder / "infra").symlink_to(ROOT / "infra")
        if dot_env:
            (folder / ".env").write_text(dot_env)
        command = [program, "-f", ROOT / "docker-compose.yml", "--project-directory", folder]
        command += [*options, "config", "--format", "json"]
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)["services"]

    return config


@pytest.fixture(scope="session")
def services(compose_config):
    return compose_config("--profile", "demo")
