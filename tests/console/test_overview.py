"""The overview in Chromium under each fault, on real servers, and then after its own advice."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from chaos.redises import Node, Redises
from chaos.waiting import within
from headrace.client import Client
from headrace.errors import HeadraceError
from headrace.events.memory import to_events
from headrace.reports import damage, generations, traffic
from headrace.reports.status import status, status_rows
from headrace.settings import Settings
from headrace.store.backup import back_up
from headrace.store.redis import guard
from headrace.store.restore import restore
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.store import Store
from headrace_batch import refit as refitting
from headrace_batch.importing import import_file
from headrace_batch.refit import Rejected, refit, rollback
from headrace_cli.demo.shop import simulate
from headrace_cli.servers import free_port
from headrace_cli.setup import ensure_topic
from headrace_stream.api import serve_in_background
from headrace_stream.kafka import backlog
from headrace_stream.monitoring import monitor
from headrace_stream.worker.from_file import run_file
from headrace_stream.worker.step import Step
from headrace_stream.worker.worker import worker_in_background

WELL = "All is well."


def clicks(first, stop):
    return [{"user": f"u{n % 50}", "item": f"i{n}"} for n in range(first, stop)]


def aside(work, *given):
    with ThreadPoolExecutor() as thread:  # Playwright has this thread's event loop.
        return thread.submit(work, *given).result()


class Site(ExitStack):
    """An API, its store, and its overview in a browser."""

    def __init__(self, page, settings):
        super().__init__()
        self.page = page
        self.settings = settings.model_copy(update={"api_port": 0, "remake_share": 0})
        self.store = self.enter_context(Store.open(self.settings))
        page.clock.install()

    def serve(self):
        self.address = self.enter_context(serve_in_background(self.settings, status=status))
        self.client = self.enter_context(Client(self.address))
        self.page.goto(f"{self.address}/#overview")
        expect(self.page.locator(".summary")).to_be_visible()
        return self

    def fill(self):
        self.store.histories.load(to_events(clicks(0, 100), self.settings))
        refit(self.store, self.settings)
        return self

    def make_well(self):
        self.client.send(clicks(100, 110))
        self.says(WELL)
        return self

    def _wait(self, locator, texts):
        def refreshed():
            with self.page.expect_request_finished(lambda asked: "v1/overview" in asked.url):
                self.page.clock.fast_forward(6000)
            self.page.wait_for_timeout(30)
            return all(text in "".join(locator.all_text_contents()) for text in texts)

        assert within(30, refreshed), (texts, self.page.locator("#result").inner_text())

    def says(self, summary):
        self._wait(self.page.locator(".summary"), [summary])
        expect(self.page.locator(".summary")).to_have_text(summary)

    def shows(self, subject, *texts):
        self._wait(self.page.get_by_role("group", name=subject, exact=True), texts)

    def advises(self, subject, *texts):
        """That finding is the only one with a step to take."""
        self.shows(subject, *texts)
        expect(self.page.get_by_text("What to do:")).to_have_count(1)
        expect(self.page.locator(".summary")).to_contain_text(f": {subject}.")

    def printed(self):
        """What `headrace status` prints."""
        kafka = aside(asyncio.run, backlog.watch_briefly(self.store, self.settings))
        rows = status_rows(status(self.store, kafka))
        return " ".join(text for _, text in rows).replace("`", "")

    def tells(self, subject, *texts):
        """The console and the command agree."""
        self.advises(subject, *texts)
        printed = self.printed()
        assert all(text in printed for text in texts), printed


@pytest.fixture(autouse=True)
def prompt_checks(monkeypatch, brief_training):
    monkeypatch.setattr(monitor, "SYNC_SECONDS", 0.1)
    monkeypatch.setattr(guard, "SERVER_SECONDS", 0.1)
    monkeypatch.setattr(damage, "CHECKING_SHARE", 1)


@pytest.fixture
def site(page, settings):
    with Site(page, settings) as site:
        yield site


@pytest.fixture
def redis():
    with Node() as server:
        yield server


@pytest.fixture
def well(page, redis):
    """Healthy, on a Redis of its own, with no Kafka and no worker."""
    with Site(page, Settings(redis_url=redis.url)) as site:
        yield site.fill().serve().make_well()


def test_a_new_install_is_led_from_an_import_to_a_refit_to_its_first_events(site, tmp_path):
    def imported(first, stop):
        file = tmp_path / "log.csv"
        file.write_text("user,item\n" + "".join(f"u{n % 9},i{n}\n" for n in range(first, stop)))
        import_file(site.store, file, site.settings)

    site.serve().tells("Events", "None yet", "Run headrace import FILE")
    imported(0, 50)
    site.tells("Model", "No generation yet", "Run headrace refit.")
    refit(site.store, site.settings)
    site.tells("Last event", "None yet", "POST /v1/events")
    site.shows("Refit", "Could not be judged")
    site.make_well()
    assert site.printed().startswith(WELL)

    imported(50, 60)
    site.tells("Model", "Older than the last import", "Run headrace refit.")
    refit(site.store, site.settings)
    site.says(WELL)


def test_what_any_process_reads_shows_without_kafka(site, tmp_path):
    site.serve().client.send(clicks(0, 1000))
    site.shows("Events a minute", "fine1,000")
    for user in "u1", "new-1", "new-2", "new-3":
        site.client.recommend(user, k=5)
    with pytest.raises(HeadraceError):
        site.client.send([{"user": "u1", "item": ""}] * 200)
    site.shows("Refused events", "200", "names the event and the field")
    site.shows("Cold start", "75%", "the last 4 lists that the API served")
    site.shows("Coverage", "of the 1,000 active items")
    site.shows("Lag", "Without Kafka")

    file = tmp_path / "more.csv"
    file.write_text("user,item\n" + "".join(f"v{n},i{n}\nv{n},\n" for n in range(200)))
    run_file(file, site.settings)
    site.shows("Dead letters", "trouble200", "1,400 records", "headrace dead-letters")
    site.shows("Events a minute", "fine1,200")
    site.says("In trouble: Dead letters. To look at: Model, Refused events.")


def test_a_redis_that_is_full_or_evicts_is_named_with_its_own_mend(well, redis):
    redis.client.config_set("maxmemory", well.store.used_memory() + 4_000_000)
    well.tells("Redis", "Nearly full", "Raise Redis's maxmemory.")
    redis.client.config_set("maxmemory", 1)
    with pytest.raises(HeadraceError, match="full"):
        well.client.send(clicks(0, 1))
    well.tells("Redis", "Full", "Raise Redis's maxmemory.")
    redis.client.config_set("maxmemory", "1gb")
    well.make_well()

    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    well.advises("Redis", "Set to evict keys", "maxmemory-policy to noeviction")
    redis.client.config_set("maxmemory-policy", "noeviction")
    well.says(WELL)


def test_the_model_is_fine_only_if_it_is_intact_and_is_the_one_answering(site, monkeypatch):
    idle = status(site.fill().store).findings
    assert [each.state for each in idle if "nothing serves it" in each.detail] == ["unknown"]
    blob = site.store.server.keys.blob
    site.store.server.call(("DEL", blob + refit(site.store, site.settings).blob.id))
    site.serve().client.send(clicks(100, 110))
    site.shows("Last event", "fine")
    site.tells("Model", "Generation 2 is damaged", "answer with generation 1", "headrace refit")

    with monkeypatch.context() as stuck:
        stuck.setattr(LiveEngine, "catch_up", lambda _: None)
        third = refit(site.store, site.settings)
        site.says("Not confirmed: Model.")
        stuck.setattr(generations, "LOADING_SECONDS", 0)
        site.tells("Model", "Generation 3 is not loaded", "answer with generation 1")
    site.says(WELL)

    site.store.server.call(("DEL", blob + third.blob.id))
    site.tells("Model", "Generation 3 is damaged", "that starts now gets generation 1")


def test_selected_text_holds_back_no_alarm(well, redis, page):
    page.locator(".summary").dblclick(position={"x": 8, "y": 8})
    assert page.evaluate("getSelection().toString()").strip() == "All"
    redis.kill()
    well.advises("Redis", "troubleNot answering", "Start it")
    expect(page.locator("#result")).not_to_contain_text("fine")


def test_a_server_that_has_gone_leaves_nothing_green(site, page):
    site.fill().serve().make_well().close()
    page.clock.fast_forward(6000)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("#result .good:visible")).to_have_count(0)


def test_a_lost_store_is_told_to_restore_and_that_mends_it(well, redis, tmp_path):
    back_up(well.store, backup := tmp_path / "backup")
    redis.client.flushall()
    well.tells("Redis", "Lost its data", "Run headrace restore with the newest backup.")
    expect(well.page.locator("#result")).not_to_contain_text("refit")

    well.client.send(clicks(200, 201))
    well.tells("Redis", "headrace export", "delete the keys", "headrace restore")
    redis.client.flushall()
    restore(well.settings, backup)
    refit(well.store, well.settings)  # As the command does.
    well.make_well()


def test_each_turn_of_a_refit_is_told(site, monkeypatch):
    store, good = site.store, site.settings
    bad = good.model_copy(update={"regularization": 1e9})
    store.histories.load(to_events(simulate(events=6000, users=300), good))
    site.serve()
    with store.refits.hold_lock():
        site.shows("Refit", "Running now")
        site.tells("Model", "No generation yet", "Wait for the refit that is running.")
    refit(store, good)
    site.make_well().shows("Refit", "fineBetter than trending")

    with monkeypatch.context() as broken, pytest.raises(MemoryError):
        broken.setattr(refitting, "load_catalog", lambda _: bytearray(2**62))
        refit(store, good)
    site.tells("Refit", "The last refit failed", "MemoryError")
    with pytest.raises(Rejected):
        refit(store, bad)
    site.tells("Refit", "The last refit was rejected")
    site.shows("Model", "fine", "Generation 1 is serving")

    refit(store, bad, force=True)
    site.tells("Model", "Forced past the checks", "Generation 2 is serving", "headrace rollback")
    rollback(store, good)
    site.tells("Model", "Rolled back", "Generation 2 was dropped", "Generation 1 is serving")
    assert "and was rolled back" in site.printed()
    site.page.goto(f"{site.address}/#generations")
    expect(site.page.get_by_role("group", name="Model")).to_contain_text("Rolled back")
    expect(site.page.get_by_role("definition")).to_contain_text(
        ["from generation 2 to generation 1", "promoted by force", "made generation 1"]
    )


def test_nine_days_with_no_refit_are_told(shop):
    with Store.open(shop) as store:
        manifest = store.generations.manifest()
        later = manifest.generations[0].created + 9 * 86_400 + 60
        found, _ = generations.model_findings(store.refits, manifest, [], [], later)
    assert (found.state, found.headline) == ("warning", "No refit for 9 days")


def test_with_kafka_each_step_is_named_from_setup_to_a_stalled_worker_and_a_lost_store(
    page, redis, kafka, monkeypatch, tmp_path
):
    going, append = threading.Event(), Step.append
    monkeypatch.setattr(Step, "append", lambda *given: going.wait() and append(*given))
    for module in traffic, backlog:
        monkeypatch.setattr(module, "LATE_SECONDS", 1)
    name = f"overview-{redis.port}"
    own = {"kafka_bootstrap": kafka.bootstrap, "kafka_topic": name, "kafka_group": name}
    with Site(page, Settings(redis_url=redis.url, metrics_port=0, **own)) as site:
        site.serve().shows("Lag", "No topic yet", "Run headrace setup.")
        site.shows("Events", "headrace import")
        assert "Run headrace setup." in site.printed()
        aside(ensure_topic, site.settings)
        site.fill().tells("Lag", "No worker is running", "Start headrace worker.")

        going.set()
        working = site.enter_context(ExitStack())
        working.enter_context(worker_in_background(site.settings))
        working.callback(going.set)
        site.make_well()
        back_up(site.store, backup := tmp_path / "backup")

        going.clear()
        site.client.send(clicks(200, 230))
        site.shows("Lag", "30 waiting")
        site.client.send(clicks(230, 290))
        site.shows("Lag", "trouble90 waiting, growing")
        site.tells("Lag", "90 waiting", "Restart headrace worker")
        going.set()
        site.says(WELL)

        redis.client.flushall()
        site.tells("Redis", "Lost its data", "Stop the workers", "headrace restore")
        working.close()
        redis.client.flushall()
        restore(site.settings, backup)
        refit(site.store, site.settings)
        site.enter_context(worker_in_background(site.settings))
        site.says(WELL)
        site.shows("Events a minute", "fine90")


def test_a_kafka_that_does_not_answer_is_named(page, settings):
    address = f"127.0.0.1:{free_port()}"
    with Site(page, settings.model_copy(update={"kafka_bootstrap": address})) as site:
        site.serve().shows("Lag", "trouble", f"Kafka at {address} is not answering", "Start Kafka")
        site.shows("Redis", "fine")


def test_a_sentinel_failover_is_shown_and_the_page_recovers(page):
    with Redises() as redises, Site(page, Settings(redis_url=redises.url)) as site:
        site.fill().serve().make_well()
        assert redises.master.client.wait(1, 10_000) == 1

        def stop():
            redises.master.kill()
            site.advises("Redis", "troubleNot answering", "wait for the failover")

        redises.fail_over(stop)
        site.says(WELL)
        site.client.send(clicks(110, 115))
        site.shows("Events a minute", "fine15")
