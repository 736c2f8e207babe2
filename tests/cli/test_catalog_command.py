from headrace.data.catalog import Listing
from headrace.store.store import Store


def test_catalog_stores_the_good_rows_and_a_dry_run_none(headrace, settings, tmp_path):
    (tmp_path / "items.csv").write_text("sku,name,genres,hidden\n007,[b]Tea,a|b,\nx,X,,maybe\n")
    with Store.open(settings) as store:
        tried = headrace("catalog", "items.csv", "--dry-run", status=3)
        assert "[b]Tea" in tried.stdout and store.catalog.size() == 0
        assert "items.csv:3: hidden 'maybe'" in headrace("catalog", "items.csv", status=3).stderr
        assert store.catalog.get(["007", "x"]) == [Listing("007", "[b]Tea", ("a", "b")), None]


def test_catalog_says_which_columns_it_used_and_which_other_id_it_could(headrace, tmp_path):
    (tmp_path / "items.csv").write_text("id,sku,name,status\n1,tea,Tea,active\n")
    told = headrace("catalog", "items.csv", "--dry-run").stdout
    assert "item from sku, title from name" in told and "attributes from id, status" in told
    assert '--item-column "id"' in told
    told = headrace("catalog", "items.csv", "--dry-run", "--item-column", "id").stdout
    assert "item from id" in told and "--item-column" not in told


def test_catalog_stops_at_an_exports_two_ids_and_stores_it_by_the_one_named(
    headrace, settings, tmp_path
):
    (tmp_path / "shop.csv").write_text(
        "ID,Type,SKU,Name,Published,Visibility in catalog,Categories\n"
        '5,simple,jug,Jug,1,visible,"Home > Jugs, Gifts"\n6,simple,,Urn,1,hidden,Home\n'
    )
    told = headrace("catalog", "shop.csv", status=1).stderr
    assert '--item-column "ID"' in told and '--item-column "SKU"' in told
    headrace("catalog", "shop.csv", "--item-column", "ID")
    with Store.open(settings) as store:
        assert store.catalog.get(["5", "6"]) == [
            Listing("5", "Jug", ("Home > Jugs", "Gifts")),
            Listing("6", "Urn", ("Home",), hidden=True),
        ]


def test_catalog_follows_its_advice_on_a_file_with_no_header(headrace, settings, tmp_path):
    (tmp_path / "items.csv").write_text("1,Mug\n2,Jug\n")
    assert "--columns" in headrace("catalog", "items.csv", status=1).stderr
    headrace("catalog", "items.csv", "--columns", "item,title")
    with Store.open(settings) as store:
        assert store.catalog.get(["1", "2"]) == [Listing("1", "Mug"), Listing("2", "Jug")]


def test_catalog_takes_definitions_from_its_flags_and_the_settings(headrace, settings, tmp_path):
    (tmp_path / "items.csv").write_text("sku,label,online\na,Mug,1\nb,Jug,2\n")
    assert "'online'" in headrace("catalog", "items.csv", status=1).stderr
    (tmp_path / "site.toml").write_text('catalog_columns = { title = "label" }')
    headrace("catalog", "items.csv", "--config", "site.toml", "--column", "hidden=online != 1")
    with Store.open(settings) as store:
        found = [(each.title, each.hidden) for each in store.catalog.get(["a", "b"])]
    assert found == [("Mug", False), ("Jug", True)]
