import re
from pathlib import Path

import pytest
import yaml

from monitoring.prometheus import CONFIG, ROOT, promtool, rules

CASES = sorted(Path(__file__).with_name("rules").glob("*.yml"))
ALERTS = {rule["alert"]: rule for rule in rules() if "alert" in rule}


def test_prometheus_accepts_the_configuration_and_its_rules():
    passed, printed = promtool("check", "config", CONFIG)
    assert passed and f"{len(rules())} rules found" in printed, printed


@pytest.mark.parametrize("cases", CASES, ids=lambda path: path.stem)
def test_alerts_fire_when_they_should_and_only_then(cases):
    passed, printed = promtool("test", "rules", cases)
    assert passed, printed


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    tested = {
        (case["alertname"], bool(case["exp_alerts"]))
        for path in CASES
        for group in yaml.safe_load(path.read_text())["tests"]
        for case in group["alert_rule_test"]
    }
    assert tested == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_every_alert_points_to_its_entry_in_the_runbook():
    entries = re.findall(r"(?m)^### (\w+)$", (ROOT / "docs/operate/runbook.md").read_text())
    assert entries == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/operate/runbook.md#{name.lower()}"
