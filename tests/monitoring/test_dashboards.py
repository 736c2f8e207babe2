import json
import subprocess
import sys

import yaml

from monitoring.grafana import DASHBOARDS, GRAFANA, panels, queries


def test_committed_json_is_what_the_code_builds(tmp_path):
    subprocess.run([sys.executable, GRAFANA / "build.py", tmp_path], check=True)
    built = {path.name: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    committed = {path.name: json.loads(path.read_text()) for path in DASHBOARDS.iterdir()}
    assert built == committed, "run `python infra/grafana/build.py`"


def test_overview_shows_cold_start_coverage_and_drift():
    shown = " ".join(queries("overview"))
    for gauge in ("cold_start_ratio", "catalog_coverage_ratio", "coverage_drift"):
        assert f"headrace_{gauge}" in shown


def test_panels_use_the_provisioned_data_source():
    provisioned = yaml.safe_load((GRAFANA / "provisioning/datasources/prometheus.yml").read_text())
    (source,) = provisioned["datasources"]
    assert {panel["datasource"]["uid"] for panel in panels()} == {source["uid"]}
