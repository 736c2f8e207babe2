"""Editing placements, in Chromium. Each change is checked against the lists that the API serves."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from .conftest import MARKUP, ODD_ID, PHONE

LAUNCH = "2099-01-02T03:04"


@pytest.fixture
def api(address):
    with httpx.Client(base_url=f"{address}/v1/", timeout=60) as client:

        def call(method, path, body=None):
            answer = client.request(method, path, json=body)
            assert answer.is_success, answer.text
            return answer.json()

        yield call
        saved = call("GET", "placements")["placements"]
        for name in sorted(saved, key=lambda name: name != "home"):  # It may use the others.
            call("DELETE", f"placements/{name}")


def served(api, options="", placement="home", user="shopper-6"):
    query = f"placement={placement}&track=false&fields=brand,price,category&{options}"
    return api("GET", f"users/{user}/recommendations?{query}")["items"]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def group(page, name):
    return page.get_by_role("group", name=name, exact=True)


def state(page):
    return page.locator(".editor .head .badge")


def save(page):
    button(page, "Save").click()
    expect(button(page, "Undo last save")).to_be_visible()


def add_condition(part, column, test, *values):
    button(part, "Add a condition").click()
    fill_condition(part.locator(".clause").last, column, test, *values)


def fill_condition(clause, column, test, *values):
    clause.get_by_role("combobox", name="Column").select_option(column)
    clause.get_by_role("combobox", name="Test").select_option(test)
    for at, value in enumerate(values):
        clause.locator("input").nth(at).fill(value)


def choose(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def expect_list(page, side, entries):
    assert entries
    titles = page.locator(".compared > div").nth(side).locator(".title")
    expect(titles).to_have_text([entry["title"] for entry in entries])


def test_a_filter_is_built_changed_and_undone_with_no_sql_on_a_phone(page, address, api):
    page.set_viewport_size(PHONE)
    page.goto(f"{address}/#placements")
    choose(page, "Name", "Home")
    part = group(page, "Filter")
    add_condition(part, "brand", "is one of", "row")
    expect(part.locator("datalist option[value=Rowan]").first).to_have_attribute(
        "label", "12 items"
    )
    expect(part).to_contain_text("No item has this brand")
    part.get_by_label("Or this value").fill("Elm")
    part.get_by_label("Value", exact=True).fill("rowan")
    save(page)  # At once, with the value still in its box.
    expect(part).to_contain_text("24 of 97 items pass")
    expect(page.locator(".editor .head .badge.good")).to_have_text("Saved")
    assert {entry["fields"]["brand"] for entry in served(api, "k=99")} == {"Rowan", "Elm"}

    add_condition(part, "price", "is below", "30")
    add_condition(part, "price", "is below", "100")
    expect(group(part, "Condition 3")).to_contain_text("The same items pass without this")
    button(group(part, "Condition 2"), "Remove this condition").click()
    fill_condition(group(part, "Condition 2"), "price", "is above")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    save(page)
    assert min(entry["fields"]["price"] for entry in served(api, "k=99")) > 100

    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    button(page, "Undo last save").click()
    expect(part.locator(".clause")).to_have_count(1)
    brands = "brand is one of Rowan, Elm"
    assert f"Filter: “{brands} and price is above 100” becomes “{brands}”" in asked[0]
    assert min(entry["fields"]["price"] for entry in served(api, "k=99")) < 100


def test_a_rule_that_empties_the_list_or_does_nothing_is_never_green(page, address, api):
    api("PUT", "placements/home", {"filter": "(category = 'Coffee')"})
    page.goto(f"{address}/#placements/home")
    part = group(page, "Filter")
    add_condition(part, "category", "is one of", "Camping")
    with page.expect_event("dialog", lambda dialog: not dialog.dismiss()) as asked:
        button(page, "Save").click()
    assert "the list will be empty" in asked.value.message and served(api)
    button(part, "Allow either value").first.click()
    button(page, "Add a boost").click()
    button(page, "Save").click()
    expect(page.locator(".actions")).to_contain_text("Give each boost a condition")
    boost = group(page, "Boost 1")
    fill_condition(boost, "title", "contains", "Guitar")
    save(page)
    expect(state(page)).to_have_text("Saved, with warnings")
    expect(boost).to_contain_text("No item that passes the filter gets this boost")
    kinds = {entry["fields"]["category"][0] for entry in served(api, "k=99")}
    assert kinds == {"Coffee", "Camping"}

    fill_condition(boost, "title", "contains", "Tamper")
    boost.get_by_label("Multiply by").fill("1000000")
    save(page)
    expect(page.locator(".editor .head .badge.good")).to_have_text("Saved")
    assert "tamper" in served(api)[0]["title"]


def test_every_field_is_edited_and_what_was_written_by_hand_is_kept(page, address, api):
    by_hand = "price between 5 and 90 OR title = 'a AND (b'"
    pin = {"item": ODD_ID, "position": 2, "always": True, "start": "2020-01-01T09:00+01:00"}
    api("PUT", "placements/local", {"filter": "category = param.kind", "public": True})
    api("PUT", "placements/home", {"filter": by_hand, "pins": [pin]})
    page.goto(f"{address}/#placements/home")
    expect(page.locator("legend")).to_have_text(MARKUP)
    expect(page.get_by_label("From (UTC")).to_have_value("2020-01-01T08:00")
    part = group(page, "Filter")
    expect(part).to_contain_text(f"Written by hand: {by_hand}")
    add_condition(part, "price", "is below the parameter", "budget")
    page.get_by_label("Kind of list").select_option("local")
    expect(page.locator(".inherited")).to_contain_text("category matches the parameter kind")
    page.get_by_label("Public").check()
    page.get_by_label("Items that the user has seen").select_option("keep")
    page.get_by_label("Most items of one category").fill("50")
    page.get_by_label("Period of best sellers").fill("7d")
    page.get_by_role("checkbox", name="brand").check()
    expect(page.locator(".compared")).to_contain_text("Fill in the parameter")
    for name, value in ("kind", "Coffee"), ("budget", "30"):
        page.get_by_label(f"Parameter {name}").fill(value)
    choose(page, "As this user", "shopper-6")
    save(page)
    wanted = {"base": "local", "filter": f"({by_hand}) AND price < param.budget", "pins": [pin]}
    wanted |= {"seen": "keep", "per_category": 50, "window": "7d", "fields": ["brand"]}
    assert api("GET", "placements/home").items() >= (wanted | {"public": True}).items()
    expect_list(page, 0, served(api, "k=10&param=kind:Coffee&param=budget:30"))

    part.get_by_text("Edit as SQL").click()
    page.get_by_label("Show only items where").fill("prize < 20")
    expect(part.get_by_role("alert")).to_have_text(re.compile("^The catalogue .* mean 'price'[?]$"))
    button(page, "Discard").click()
    before = api("GET", "placements/home")
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    button(page, "Undo").click()
    expect(page.get_by_role("link", name="home")).to_be_visible()
    history = {key: before[key] for key in ("revision", "previous")}
    assert api("GET", "placements/home") | history == before


def test_the_preview_says_why_a_pin_is_absent_and_follows_the_date(page, address, api):
    api("PUT", "placements/home", {"filter": "category = 'Coffee'"})
    counted = api("GET", "outcomes")["sources"]
    page.goto(f"{address}/#placements/home")
    choose(page, "As this user", "shopper-6")
    expect(button(page, "Remove shopper-6")).to_be_visible()
    page.get_by_label("Items that the user has seen").select_option("keep")
    choose(page, "Pin an item", "sku-1")
    pin, absent = group(page, "Birch tent"), page.locator(".absent").last
    expect(pin).to_contain_text("The filter leaves its item out")
    pin.get_by_label("Even if the filter").check()
    pin.get_by_label("From (UTC").fill(LAUNCH)
    expect(absent).to_contain_text("Birch tent is not pinned at 1. The pin has not started")
    page.get_by_label("On a later date").fill(LAUNCH)
    expect(page.locator(".compared > div").last.locator("li").first).to_contain_text("tentPinned")
    assert served(api)[0]["item"] != "sku-1"

    pin.get_by_label("From (UTC").fill("")
    page.get_by_label("On a later date").fill("")
    save(page)
    assert served(api)[0]["item"] == "sku-1"
    expect_list(page, 0, served(api, "k=10"))
    assert api("GET", "outcomes")["sources"] == counted


def test_a_user_is_previewed_in_their_group_and_either_side_can_be_kept(page, address, api):
    api("PUT", "placements/cheap", {"filter": "price < 30"})
    api("PUT", "placements/home", {})
    page.goto(f"{address}/#placements/home")
    button(page, "Add a variant").click()
    page.get_by_label("Try instead").select_option("cheap")
    page.get_by_label("For this % of users").fill("50")
    save(page)
    users = [f"shopper-{number}" for number in range(40)]
    lists = api("POST", "batch", {"users": users, "placement": "home"})["lists"]
    user = users[[each["variant"] for each in lists].index("cheap")]
    choose(page, "As this user", user)
    expect(page.get_by_role("heading", name="As saved, in the group cheap")).to_be_visible()
    cheap = served(api, "k=10", "cheap", user)
    expect_list(page, 0, cheap)

    page.locator(".note").get_by_role("link", name="Earnings").click()
    panel = page.locator("section", has_text="Experiment on home")
    expect(panel.locator("table", has_text="are live")).to_contain_text("price is below 30")
    expect(button(panel, "Keep the original")).to_be_visible()
    with page.expect_event("dialog", lambda dialog: not dialog.accept()) as asked:
        button(page, "Keep cheap").click()
    assert "Filter: price is below 30" in asked.value.message
    expect(page.get_by_text("Ended: experiment on home")).to_contain_text("kept cheap")
    kept = served(api, "k=10", "home", user)
    assert [entry["item"] for entry in kept] == [entry["item"] for entry in cheap]


def test_two_editors_keep_both_their_changes_and_a_refresh_loses_none(page, address, api):
    api("PUT", "placements/home", {})
    page.clock.install()
    page.goto(f"{address}/#placements/home")
    add_condition(group(page, "Filter"), "price", "is below", "50")
    with page.expect_response("**/v1/placements"):
        page.clock.fast_forward(11_000)
    page.get_by_role("link", name="Placements").click()
    page.get_by_role("row", name="unsaved changes").get_by_role("link").click()
    expect(page.get_by_label("Value", exact=True)).to_have_value("50")

    api("PUT", "placements/home", {"base": "trending"})
    button(page, "Save").click()
    expect(page.locator(".actions")).to_contain_text("Someone else has changed the kind of list")
    assert api("GET", "placements/home")["filter"] == ""
    button(page, "Keep my edits").click()
    save(page)
    saved = api("GET", "placements/home")
    assert (saved["base"], saved["filter"]) == ("trending", "price < 50")
