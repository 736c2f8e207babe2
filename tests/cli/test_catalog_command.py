from headrace.data.catalog import Listing
from headrace.store.store import Store


def test_catalog_stores_the_good_rows_and_a_dry_run_none(headrace, settings, tmp_path):
    (tmp_path / "items.csv").write_text("sku,name,genres,hidden\n007,[b]Tea,a|b,\nx,X,,maybe\n")
    with Store.open(settings) as store:
        tried = headrace("catalog", "items.csv", "--dry-run", status=3)
        assert "[b]Tea" in tried.stdout and store.catalog.size() == 0
        assert "items.csv:3: hidden 'maybe'" in headrace("catalog", "items.csv", status=3).stderr
        assert store.catalog.get(["007", "x"]) == [Listing("007", "[b]Tea", ("a", "b")), None]
