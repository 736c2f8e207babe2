"""What the committed dashboards hold."""

import json

from monitoring.prometheus import ROOT

GRAFANA = ROOT / "infra/grafana"
DASHBOARDS = GRAFANA / "dashboards"


def panels(dashboard="*"):
    boards = [json.loads(path.read_text()) for path in DASHBOARDS.glob(f"{dashboard}.json")]
    return [panel for board in boards for panel in board["panels"] if panel["type"] != "row"]


def queries(dashboard="*"):
    return sorted({target["expr"] for panel in panels(dashboard) for target in panel["targets"]})
