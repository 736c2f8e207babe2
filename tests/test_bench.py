import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROWS = ["worker", "kafka", "als-*-32", "fold-in", "latency", "import"]


def test_benchmark_runs_on_a_tiny_log_and_both_sides_do_the_job(tmp_path):
    sizes = ["--events=6000", "--dense-events=20000", "--latency-seconds=0.2", "--repeats=1"]
    command = [sys.executable, "-m", "bench.speed", *ROWS, *sizes, f"--out={tmp_path}"]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr

    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert rows.keys() == {*ROWS, "als-log-32", "als-dense-32"} - {"als-*-32"}
    table = (tmp_path / "results.md").read_text()
    assert all(result["label"] in table for results in rows.values() for result in results)
    assert ElementTree.parse(tmp_path / "results.svg").getroot().tag.endswith("svg")
