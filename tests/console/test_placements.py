"""Editing placements, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from .conftest import MARKUP, ODD_ID, PHONE

UNTOUCHED = {"seen": "keep", "per_category": 50, "fields": ["brand"], "public": True}


@pytest.fixture
def api(page, address):
    def call(method, path, body=None):
        answer = page.request.fetch(f"{address}/v1/{path}", method=method, data=body)
        assert answer.ok, answer.text()
        return answer.json()

    yield call
    saved = call("GET", "placements")["placements"]
    for name in sorted(saved, key=lambda name: saved[name]["base"] not in saved):
        call("DELETE", f"placements/{name}")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def titles(page, heading):
    return page.locator(".compared > div", has_text=heading).locator(".title")


@pytest.mark.slow
def test_rules_are_made_previewed_and_saved_by_keyboard_on_a_phone(page, address, api):
    def enter(label, text):
        page.get_by_label(label, exact=True).first.focus()
        page.keyboard.type(text)
        page.keyboard.press("Enter")

    counted = api("GET", "outcomes")["sources"]
    page.set_viewport_size(PHONE)
    page.goto(f"{address}/#placements")
    enter("Name", "Home page")
    enter("Value", "Coffee")
    expect(page.get_by_label("Show only items where")).to_have_value("category = 'Coffee'")
    page.get_by_label("Pin an item").press_sequentially("birch tent")
    expect(page.get_by_role("option", name="Birch tent")).to_be_visible()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Position")).to_be_focused()
    for label in "Even if the filter leaves it out", "Public":
        page.get_by_label(label).press("Space")
    enter("As this user", "shopper-6")
    expect(button(page, "Remove shopper-6")).to_be_visible()
    expect(titles(page, "With your changes").first).to_have_text("Birch tent")
    expect(page.get_by_text("Leaves").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert api("GET", "placements/home-page")["filter"] == ""

    button(page, "Save").press("Enter")
    expect(page.locator(".head .badge")).to_have_text("Saved")
    saved = api("GET", "placements/home-page")
    assert saved["pins"] == [{"item": "sku-1", "position": 1, "always": True}] and saved["public"]
    served = api("GET", "users/shopper-6/recommendations?placement=home-page&track=false&k=10")
    for heading in "As saved", "With your changes":
        expect(titles(page, heading)).to_have_text([entry["title"] for entry in served["items"]])

    page.get_by_label("Kind of list").select_option("similar")
    enter("With this item, or a cart of several", "sku-50")
    rules = {"base": "similar", "filter": saved["filter"], "pins": saved["pins"]}
    asked = {"user": "shopper-6", "items": ["sku-50"], "placements": [{"k": 10, "rules": rules}]}
    (alike,) = api("POST", "page", asked)["lists"]
    expect(titles(page, "With your changes")).to_have_text([e["title"] for e in alike["items"]])
    assert api("GET", "outcomes")["sources"] == counted


@pytest.mark.slow
def test_a_bad_rule_is_explained_in_place_and_a_save_can_be_undone(page, address, api):
    pin = {"item": ODD_ID, "position": 2, "always": True, "start": "2020-01-01T09:00+01:00"}
    first = api("PUT", "placements/home", UNTOUCHED | {"pins": [pin]})
    page.goto(f"{address}/#placements/home")
    expect(page.locator("legend")).to_have_text(MARKUP)
    expect(page.get_by_label("From (UTC")).to_have_value("2020-01-01T08:00")
    button(page, "Add a boost").click()
    page.keyboard.type("prize < 20")
    boost = page.get_by_role("group", name="Boost 1")
    expect(boost.get_by_role("alert")).to_have_text(
        re.compile("^The catalogue .* mean 'price'[?]$")
    )
    button(page, "Save").click()
    expect(page.locator(".actions")).to_contain_text("Not saved")

    boost.get_by_label("Items where").fill("price < 20")
    boost.get_by_label("Multiply by").fill("1000")
    boost.get_by_label("Until").fill("2099-01-02T03:04")
    expect(
        page.locator(".compared").get_by_text(re.compile(r"^(New|Up \d+)$")).first
    ).to_be_visible()
    button(page, "Save").click()
    expect(button(page, "Undo last save")).to_be_visible()
    saved = api("GET", "placements/home")
    assert saved["boosts"] == [{"where": "price < 20", "by": 1000, "end": "2099-01-02T03:04"}]
    assert saved.items() >= (UNTOUCHED | {"pins": [pin]}).items()

    button(page, "Undo last save").click()
    expect(boost).to_have_count(0)
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_text("There are none yet")).to_be_visible()
    button(page, "Undo").click()
    expect(page.get_by_role("link", name="home")).to_be_visible()
    assert api("GET", "placements/home") | {"revision": first["revision"]} == first


@pytest.mark.slow
def test_two_editors_keep_both_their_changes_and_a_refresh_loses_none(page, address, api):
    api("PUT", "placements/home", {})
    other = page.context.browser.new_page()
    page.clock.install()
    for editor in page, other:
        editor.goto(f"{address}/#placements/home")
    condition = page.get_by_label("Show only items where")
    page.get_by_role("combobox", name="Column").select_option("item")
    page.get_by_label("Value", exact=True).fill("12")
    button(page, "Add").click()
    expect(condition).to_have_value("item = '12'")
    condition.fill("price < 50")
    with page.expect_response("**/v1/placements"):
        page.clock.fast_forward(11_000)
    page.get_by_role("link", name="Placements").click()
    page.get_by_role("row", name="unsaved changes").get_by_role("link").click()
    expect(condition).to_have_value("price < 50")

    other.get_by_label("Kind of list").select_option("trending")
    button(other, "Save").click()
    expect(button(other, "Undo last save")).to_be_visible()
    other.close()
    button(page, "Save").click()
    expect(page.locator(".actions")).to_contain_text("Someone else has changed the kind of list")
    assert api("GET", "placements/home")["filter"] == ""
    button(page, "Keep my edits").click()
    page.keyboard.press("Enter")
    expect(button(page, "Undo last save")).to_be_visible()
    saved = api("GET", "placements/home")
    assert (saved["base"], saved["filter"]) == ("trending", "price < 50")


def test_an_heir_is_previewed_with_parameters_and_keeps_its_base(page, address, api):
    api("PUT", "placements/home", {"filter": "category = param.kind"})
    api("PUT", "placements/local", {"base": "home"})
    page.goto(f"{address}/#placements/local")
    expect(page.get_by_label("Kind of list")).to_have_value("home")
    expect(page.get_by_text("param.kind; give it").first).to_be_visible()
    page.get_by_label("With these parameters").fill("kind:Coffee")
    expect(titles(page, "As saved").first).to_be_visible()
    page.get_by_label("Show only items where").fill("title IS NOT NULL")
    button(page, "Save").click()
    expect(page.locator(".head .badge")).to_have_text("Saved")
    assert api("GET", "placements/local")["base"] == "home"
