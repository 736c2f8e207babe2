"""Runs the committed rules over recorded scrapes, in Prometheus' own rule engine."""

import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.monitoring.prometheus import RULES, promtool

TARGET = {"job": "headrace-worker", "instance": "drill"}
USED = set(re.findall(r"headrace_\w+", RULES.read_text()))


def scrape(registry):
    """The samples that some rule reads, with the `up` that Prometheus adds to a scrape."""
    samples = (sample for family in registry.collect() for sample in family.samples)
    return [("up", {}, 1), *(sample[:3] for sample in samples if sample.name in USED)]


def first_firings(scrapes, start, interval):
    """By alert, the Unix time at which it first fired. `scrapes` are `interval` seconds apart."""
    span = f"{(len(scrapes) - 1) * interval}s"
    firing = 'timestamp(ALERTS{alertstate="firing"})'
    question = f"min by (alertname) (min_over_time({firing}[{span}:{interval}s]))"
    test = {
        "interval": f"{interval}s",
        "input_series": _series(scrapes, start),
        "promql_expr_test": [{"expr": question, "eval_time": span, "exp_samples": []}],
    }
    cases = {"rule_files": [str(RULES)], "evaluation_interval": f"{interval}s", "tests": [test]}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "drill.yml")).write_text(json.dumps(cases))
        quiet, printed = promtool("test", "rules", path)
    # promtool was told to expect no alert, so it prints those that fired.
    fired = re.findall(r'\{alertname="(\w+)"\} ([\d.E+]+)', printed)
    if not quiet and not fired:
        raise RuntimeError(f"promtool could not run the rules:\n{printed}")
    return {name: start + float(seconds) for name, seconds in fired}


def _series(scrapes, start):
    """promtool's time begins at 0, so Unix times are moved back by `start`."""
    columns = defaultdict(lambda: ["stale"] * len(scrapes))
    for at, samples in enumerate(scrapes):
        for name, labels, value in samples:
            shift = start if name.endswith("_timestamp_seconds") else 0
            columns[_selector(name, labels)][at] = str(value - shift)
    return [{"series": name, "values": " ".join(values)} for name, values in columns.items()]


def _selector(name, labels):
    return name + "{" + ",".join(f'{key}="{text}"' for key, text in (labels | TARGET).items()) + "}"
