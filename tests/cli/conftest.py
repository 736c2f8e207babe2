import os
import subprocess
import sys

import pytest

from headrace.settings.loading import as_environment


@pytest.fixture(autouse=True)
def no_settings_around(monkeypatch, tmp_path):
    """The developer's own variables and headrace.toml stay out of the tests."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("HEADRACE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def headrace(settings, monkeypatch, no_settings_around):
    """Runs the command against this test's store, and checks its exit status."""
    for name, value in as_environment(settings).items():
        monkeypatch.setenv(name, value)

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "headrace_cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
