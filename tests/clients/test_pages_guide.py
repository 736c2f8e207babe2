"""Runs the commands of docs/guide/pages.md. tests/console/test_script.py opens its web page."""

import json
import os
import re
import subprocess
import time
from pathlib import Path
from unittest.mock import ANY

from headrace.reports.status import status
from headrace.settings import Settings
from headrace_stream.api import serve_in_background

GUIDE = Path(__file__).parents[2] / "docs/guide/pages.md"


PAGES = [
    [["hamper", "matcha"], {"assam", "mug", "whisk"}],
    [["matcha"]],
    [{"matcha", "gyokuro"}],
    [["whisk", ANY, ANY, ANY]],
    [["sencha", "matcha", "mug"]],
    [["hamper", *[ANY] * 6]],
    [["assam", "matcha"]],
    [["storm", "derby"], ["bridge", "rates"]],
]
"""What the guide says of each page's lists. It gives no order for a set."""


def run(commands, url):
    """The last answer."""
    script = commands.replace("http://localhost:8000", url)
    printed = subprocess.check_output(["bash", "-ec", script], env=os.environ | {"no_proxy": "*"})
    answers = list(map(json.loads, printed.splitlines()))
    assert [answer for answer in answers if "error" in answer] == []
    return answers[-1]


def check(commands, url, read, described):
    """It asks again for a while, since a write takes a moment to show."""
    deadline = time.monotonic() + 20
    while (found := read(run(commands, url), described)) != described:
        assert time.monotonic() < deadline, f"{found} is not {described}"


def items_of(page, described):
    lists = zip(page.get("lists", [page]), described, strict=True)
    return [type(kind)(entry["item"] for entry in each["items"]) for each, kind in lists]


def verdicts_of(report, _):
    groups = [group for experiment in report["experiments"] for group in experiment["groups"]]
    return [group["verdict"] for group in groups]


def test_the_guides_commands_give_the_lists_that_it_describes(settings):
    function, *blocks = re.findall(r"(?s)```sh\n(.*?)```", GUIDE.read_text())
    given = {"api_port": 0, "api_timeout_seconds": 30, "explore_share": 0}
    settings, pages = Settings(**settings.model_dump(exclude_unset=True) | given), iter(PAGES)
    with serve_in_background(settings, status) as url:
        for block in blocks:
            if re.search("api POST (page|rank)", block):
                check(function + block, url, items_of, next(pages))
            elif "/v1/outcomes" in block:
                check(block, url, verdicts_of, [None, "too early"])
            else:
                run(function + block, url)
    assert next(pages, None) is None
