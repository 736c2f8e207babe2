import json
import re
import tomllib
from html.parser import HTMLParser

import polars as pl

from batch.logs import clicks_by_taste
from headrace_batch.evaluation.metrics import Interval
from headrace_batch.tuning import Tuning
from headrace_cli.quality import tuning_lines

MARKUP = "<img src=x>[bold]&amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_evaluate_prints_and_writes_the_same_figures_and_text_stays_text(headrace, tmp_path):
    log = tmp_path / "<b>clicks.csv"
    clicks_by_taste(2000).with_columns(event=pl.lit(MARKUP)).write_csv(log)
    (tmp_path / "items.csv").write_text("code,title\n1,Tea\n")
    told = headrace("evaluate", log, "--catalog", "items.csv", status=1).stderr
    assert "name it with --catalog-id" in told
    options = "-k", 5, "--catalog", "items.csv", "--set", f"weights={json.dumps({MARKUP: 1})}"
    done = headrace("evaluate", log, "--models", *options, "--catalog-id", "code")
    found = json.loads((tmp_path / "headrace-evaluation/report.json").read_text())
    page = Page((tmp_path / "headrace-evaluation/report.html").read_text())
    assert found["splits"]["event_type"][0]["label"] == MARKUP
    for text in done.stdout, page.text:
        assert "NDCG@5" in text and MARKUP in text
        for each in (found["contenders"] | found["models"]).values():
            assert f"{each['ndcg']['value']:.4f}" in text
        placement = found["placements"]["next-purchase"]
        for each in placement["ndcg"], placement["baseline_ndcg"]:
            assert f"{each['value']:.4f} ({each['low']:.4f} to {each['high']:.4f})" in text
        assert "Skipped biased-mf, svd++, fm" in text and len(found["models"]) == 8
    assert log.name in page.text and "svg" in page.tags
    assert not page.tags & {"img", "b", "script", "link"} and not page.attributes & {"src", "href"}


def test_a_log_with_no_times_gets_no_dates_and_no_item_ages(headrace, tmp_path):
    clicks_by_taste(1000).drop("timestamp").write_csv(tmp_path / "clicks.csv")
    printed = headrace("evaluate", "clicks.csv").stdout
    found = json.loads((tmp_path / "headrace-evaluation/report.json").read_text())
    page = Page((tmp_path / "headrace-evaluation/report.html").read_text()).text
    assert found["first_case"] is None and "item_age" not in found["splits"]
    for text in printed, page:
        assert "in the file's order" in text and "for each kind of user" in text
        assert not re.search(r"(?i)\d{4}-\d\d-\d\d|item age|half_life", text)
    assert "People who viewed this also viewed" in page


def test_tune_reads_the_store_when_it_is_given_no_file(headrace, tmp_path):
    assert "the store holds no events" in headrace("tune", status=1).stderr
    clicks_by_taste(100).write_csv(tmp_path / "clicks.csv")
    headrace("import", "clicks.csv")
    assert "too little to judge" in headrace("tune", status=1).stderr


def test_tune_prints_toml_that_holds_only_confirmed_changes():
    def pasted(lift):
        return tomllib.loads("\n".join(tuning_lines(Tuning(9, True, changes, lift))))

    changes = {"factors": 128, "visit_decay": 0.4}
    assert pasted(Interval(0.05, 0.01, 0.09)) == changes
    assert pasted(Interval(0.05, -0.01, 0.11)) == pasted(None) == {}
