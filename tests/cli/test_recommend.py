import json
import time
from pathlib import Path


def test_recommend_takes_a_placement_and_workers_store_the_one_that_is_set(headrace):
    def listed(*options):
        answer = json.loads(headrace("recommend", "ann", "--json", *options).stdout)
        return answer["source"], [entry["item"] for entry in answer["items"]]

    now = int(time.time())
    rows = [f"ann,tea,purchase,{now - 10 * 86_400}", f"ann,mug,view,{now - 60}"]
    Path("log.csv").write_text("\n".join(["user,item,event,timestamp", *rows]))
    headrace("worker", "--file", "log.csv", "--set", "list_placement=buy-again")
    assert listed("--stored") == ("buy-again", ["tea"])
    assert listed("--placement", "recently-viewed") == ("recently-viewed", ["mug", "tea"])
    assert listed("--placement", "bestsellers") == ("bestsellers", ["tea"])
    assert listed("--placement", "bestsellers", "--window", "7d") == ("bestsellers", [])
    assert listed("--placement", "bestsellers", "--seen", "hide") == ("bestsellers", [])
    told = headrace("recommend", "--all", "--placement", "buy-again", "--out", "lists.csv")
    assert "lists.csv: 1 list" in told.stdout and "fewer than 20" in told.stderr
    assert Path("lists.csv").read_text().splitlines()[1].startswith("ann,1,tea,")


def test_bad_options_name_the_mend(headrace):
    mends = {
        "--placement buyagain": "use buy-again",
        "--seen all": "hide, keep or only",
        "--window 90d": "up to 60 days",
        "--stored --seen keep": "drop --seen",
        "--set list_placement=latest": "use for-you, next-purchase",
    }
    for options, mend in mends.items():
        assert mend in headrace("recommend", "ann", *options.split(), status=1).stderr
    assert "--out FILE" in headrace("recommend", "--all", status=2).stderr


def test_a_storefronts_list_is_stored_and_a_refit_drops_its_purged_buyers(headrace):
    def first(*options):
        told = headrace("recommend", "new", "--placement", "bestsellers", "--json", *options)
        return json.loads(told.stdout)["items"][0]["item"]

    sales = [("uk", "tea")] * 12 + [("de", "beer")] * 9 + [("de", "mug")] * 7
    now = int(time.time())
    rows = [f"u{n},{item},purchase,{now - n},{own}" for n, (own, item) in enumerate(sales)]
    Path("log.csv").write_text("\n".join(["user,item,event,timestamp,storefront", *rows]))
    headrace("worker", "--file", "log.csv")
    assert (first(), first("--storefront", "de")) == ("tea", "beer")
    assert "NAME:VALUE" in headrace("recommend", "new", "--param", "s3", status=2).stderr
    headrace("purge", "--item", "beer")
    headrace("refit", "--force")
    assert first("--storefront", "de") == "mug"
