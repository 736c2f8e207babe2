"""The `headrace` command, run in this process against a site."""

import os
from unittest.mock import patch

from cli.conftest import checked, in_this_process
from headrace.settings.loading import as_environment


def command(settings, *arguments, status=0):
    outside = {name: text for name, text in os.environ.items() if not name.startswith("HEADRACE_")}
    with patch.dict(os.environ, outside | as_environment(settings), clear=True):
        return checked(in_this_process, *arguments, status=status)
