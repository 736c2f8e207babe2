"""Writes the dashboards' JSON: `python infra/grafana/build.py [FOLDER]`."""

import json
import sys
from itertools import count
from pathlib import Path

import list_quality
import overview
import pipeline
import refits
from grafana_foundation_sdk.builders.dashboard import Dashboard, DashboardLink, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, DashboardLinkType


def dashboard(page):
    others = DashboardLink("Headrace").type(DashboardLinkType.DASHBOARDS).tags(["headrace"])
    board = (
        Dashboard(f"Headrace: {page.__name__.replace('_', ' ')}")
        .uid(f"headrace-{page.__name__}")
        .description(page.__doc__)
        .tags(["headrace"])
        .link(others)
        .time(f"now-{page.SPAN}", "now")
        .refresh("1m")
        .tooltip(DashboardCursorSync.CROSSHAIR)
    )
    ids = count(1)
    for title, panels in page.ROWS.items():
        board.with_row(Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return board.build()


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("dashboards")
    for page in (overview, list_quality, pipeline, refits):
        text = json.dumps(dashboard(page), cls=JSONEncoder, indent=1)
        (folder / f"{page.__name__}.json").write_text(text + "\n")
