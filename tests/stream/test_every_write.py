"""Every kind of write, among every way in which Redis loses data, against a plain model."""

import json
import time
import uuid
from contextlib import ExitStack
from functools import partial

import hypothesis
import pytest
import redis
import urllib3
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from chaos.audit import published
from chaos.waiting import within
from headrace.settings import Settings
from headrace.store.histories.suppression import read_erasure_records
from headrace_cli.servers import LocalRedis
from headrace_stream.api import serve_in_background
from stream.commands import command
from stream.conftest import Site
from stream.site_model import SiteModel, fields_of

USERS, ITEMS, PLACEMENTS = ["ann", "bo", "phone", "tablet"], ["tea", "mug", "saw"], ["home", "cart"]
YEAR_2100 = 4_102_444_800
PATIENCE_SECONDS = 30
NOTHING, POSITIONS, ADDRESS = range(3)
"""What Redis holds about Kafka. A worker notes the address, and a backup keeps only positions."""

users, items = st.sampled_from(USERS), st.sampled_from(ITEMS)
some_items = st.lists(items, min_size=1, unique=True)
fields = st.fixed_dictionaries(
    {"stock": st.integers(0, 9)},
    optional={
        "title": st.sampled_from(["Old", "New", None]),
        "hidden": st.sampled_from([True, False]),
        "available_from": st.sampled_from([YEAR_2100, None]),
    },
)
names = st.sampled_from(PLACEMENTS)
placements = st.fixed_dictionaries({"per_category": st.integers(1, 9)})
newest_first = st.integers(0, 2)
told = st.booleans()
"""Whether a process is given Kafka's settings, or must find them in Redis."""


class SiteMachine(RuleBasedStateMachine):
    """A worker runs only when a rule starts one, so most writes meet a Redis that is behind."""

    def __init__(self, server, kafka, directory):
        super().__init__()
        self.server, self.model, self.sent = server, SiteModel(), 0
        self.stack, self.api, self.worker = ExitStack(), ExitStack(), None
        self.without_kafka = Settings(
            redis_url=server.url,
            key_prefix=f"test-{uuid.uuid4().hex[:12]}",
            factors=8,
            api_port=0,
            api_timeout_seconds=PATIENCE_SECONDS,
        )
        self.site = Site(self.without_kafka, kafka, directory, self.stack)
        self.snapshots, self.backups = [], []
        self.knows = NOTHING

    @initialize()
    def open_the_site(self):
        self.restart_redis(None)
        self.site.create_topic()
        self.restart_api(told=True)
        self.post_items(ITEMS, {"title": "Old", "stock": 1})
        self.send_events([(user, ITEMS[0]) for user in USERS], by_command=False)
        self.let_a_worker_catch_up(stays=False)
        self.snapshot_and_back_up()

    def teardown(self):
        with self.stack, self.api:
            self.stop_worker()

    # The writes.

    @rule(pairs=st.lists(st.tuples(users, items), min_size=1, max_size=4), by_command=st.booleans())
    def send_events(self, pairs, by_command):
        time.sleep(0.002)  # Kafka's times are in milliseconds, and these must follow an erasure.
        now = time.time_ns() // 1000
        events = [(user, item, (now + at) / 1e6) for at, (user, item) in enumerate(pairs)]
        rows = [dict(zip(("user", "item", "timestamp"), each, strict=True)) for each in events]
        if by_command:
            self.command(True, "produce", self.file("events.jsonl", *rows))
        else:
            self.ask("POST", "/v1/events", rows)
        self.model.events.update(event for event in events if event[0] not in self.model.bans)
        self.sent += len(events)

    @rule(item=items, fields=fields)
    def put_item(self, item, fields):
        self.ask("PUT", f"/v1/items/{item}", fields)
        self.model.replace(item, fields)
        self.check_state()

    @rule(items=some_items, fields=fields)
    def post_items(self, items, fields):
        self.ask("POST", "/v1/items", [{"item": item, **fields} for item in items])
        for item in items:
            self.model.replace(item, fields)
        self.check_state()

    @rule(item=items, fields=fields)
    def patch_item(self, item, fields):
        is_listed = item in self.model.listed
        self.ask("PATCH", f"/v1/items/{item}", fields, status=200 if is_listed else 404)
        if is_listed:
            self.model.update(item, fields)
            self.check_state()

    @rule(items=some_items, fields=fields)
    def patch_items(self, items, fields):
        are_listed = self.model.listed.issuperset(items)
        rows = [{"item": item, **fields} for item in items]
        self.ask("PATCH", "/v1/items", rows, status=200 if are_listed else 400)
        if are_listed:
            for item in items:
                self.model.update(item, fields)
            self.check_state()

    @rule(item=items)
    def delete_item(self, item):
        self.ask("DELETE", f"/v1/items/{item}")
        self.model.delete(item)
        self.check_state()

    @rule(items=some_items, fields=fields, told=told)
    def load_catalog(self, items, fields, told):
        rows = [{"item": item, **fields} for item in items]
        self.command(told, "catalog", self.file("items.jsonl", *rows))
        for item in items:
            self.model.update(item, fields)
        self.check_state()

    @rule(name=names, placement=st.none() | placements)
    def put_or_delete_placement(self, name, placement):
        self.ask("PUT" if placement else "DELETE", f"/v1/placements/{name}", placement)
        self.model.set_placement(name, placement)
        self.check_state()

    @rule(whole_set=st.dictionaries(names, placements, min_size=1), told=told)
    def load_placements(self, whole_set, told):
        self.command(told, "placements", self.file("placements.json", whole_set))
        self.model.placements = dict(whole_set)
        self.check_state()

    @rule(pair=st.permutations(USERS).map(lambda shuffled: shuffled[:2]))
    def link(self, pair):
        alias, user = pair
        status = 200 if self.model.bans.keys().isdisjoint(pair) else 409
        answer = self.ask("POST", "/v1/aliases", {"alias": alias, "user": user}, status)
        assert status == 409 or answer["user"] == self.model.link(alias, user)
        self.check_state()

    @rule(user=users, for_good=st.booleans(), by_command=st.booleans(), told=told)
    def forget(self, user, for_good, by_command, told):
        if by_command:
            self.command(told, "forget", user, *["--for-good"] * for_good)
        else:
            self.ask("DELETE", f"/v1/users/{user}?for_good={json.dumps(for_good)}")
        self.model.forget(user, for_good)
        self.check_state()

    @rule(which=st.integers(0, 3), by_command=st.booleans(), told=told)
    def lift(self, which, by_command, told):
        candidates = sorted(self.model.bans) or USERS
        count = self.model.lift(user := candidates[which % len(candidates)])
        if by_command:
            self.command(told, "forget", user, "--lift")
        else:
            assert self.ask("POST", f"/v1/users/{user}/lift")["ids"] <= count  # It may be a retry.
        self.check_state()

    @rule(name=items | users, told=told)
    def purge(self, name, told):
        self.command(told, "purge", "--item" if name in ITEMS else "--user", name)
        self.model.purge(name)
        self.check_state()

    # What happens to the servers.

    @rule()
    def snapshot_and_back_up(self):
        with redis.Redis.from_url(self.server.url) as client:
            client.save()
        self.snapshots.insert(0, (self.dump.read_bytes(), self.knows))
        file = self.site.directory / f"{self.site.topic}-{len(self.backups)}.backup"
        self.command(True, "backup", file, "--force")
        self.backups.insert(0, (file, min(self.knows, POSITIONS)))

    @rule(which=newest_first)
    def rewind_redis(self, which):
        snapshot, self.knows = self.snapshots[which % len(self.snapshots)]
        self.restart_redis(snapshot)

    @rule()
    def lose_redis(self):
        self.restart_redis(None)
        self.knows = NOTHING

    @rule(which=newest_first)
    def restore(self, which):
        self.stop_worker()
        self.api.close()  # It could fill the empty store from the journal, which `restore` refuses.
        self.restart_redis(None)
        file, self.knows = self.backups[which % len(self.backups)]
        self.command(True, "restore", file)
        self.restart_api(told=True)

    @rule(told=told)
    def restart_api(self, told):
        self.api.close()
        self.url = self.api.enter_context(serve_in_background(self.settings(told)))

    @rule(stays=st.booleans())
    def let_a_worker_catch_up(self, stays):
        if not self.worker:
            self.worker = ExitStack()
            self.worker.enter_context(self.site.worker())
        with self.site.store() as store:
            assert within(PATIENCE_SECONDS, lambda: published(store) >= self.sent)
        self.check_state()
        assert within(PATIENCE_SECONDS, lambda: self.events() == sorted(self.model.events))
        assert within(PATIENCE_SECONDS, lambda: self.ranked() == self.model.shown(ITEMS))
        self.knows = ADDRESS
        if not stays:
            self.stop_worker()

    # Checks and plumbing.

    def check_state(self):
        """Only events may wait for a worker, and none that was erased may be there."""
        for item in ITEMS:
            assert self.listing(item) == self.model.listing(item), item
        saved = self.ask("GET", "/v1/placements")["placements"].items()
        found = {name: {"per_category": each["per_category"]} for name, each in saved}
        assert found == self.model.placements
        with self.site.store() as store:
            assert store.aliases.everything() == self.model.accounts
            with store.server.session() as session:
                banned = [erasure.is_banned for erasure in read_erasure_records(session, USERS)]
        assert banned == [user in self.model.bans for user in USERS]
        assert set(self.events()) <= self.model.events

    def events(self):
        return self.site.exported()

    def listing(self, item):
        answer = self.request("GET", f"/v1/items/{item}")
        return None if answer.status == 404 else fields_of(answer.json())

    def ranked(self):
        answer = self.ask("POST", "/v1/rank", {"items": ITEMS})
        return {entry["item"] for entry in answer["items"]}

    def request(self, method, path, body=None):
        """As a client does, it repeats a request that gets a 503."""
        send = partial(urllib3.request, method, self.url + path, json=body, retries=False)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (answer := send(timeout=60)).status == 503 and time.monotonic() < deadline:
            time.sleep(0.05)
        return answer

    def ask(self, method, path, body=None, status=200):
        answer = self.request(method, path, body)
        assert answer.status == status, answer.data
        return answer.json()

    def settings(self, told):
        return self.site.settings if told or self.knows < ADDRESS else self.without_kafka

    def command(self, told, *arguments):
        if not told and self.knows == POSITIONS:
            refused = command(self.without_kafka, *arguments, status=1)
            assert "kafka_bootstrap" in refused.stderr
        command(self.settings(told), *arguments)

    def file(self, name, *rows):
        (file := self.site.directory / name).write_text("\n".join(map(json.dumps, rows)) + "\n")
        return file

    @property
    def dump(self):
        return self.server.directory / "dump.rdb"

    def restart_redis(self, snapshot):
        self.server.kill()
        self.dump.unlink(missing_ok=True)
        if snapshot:
            self.dump.write_bytes(snapshot)
        self.server.start()

    def stop_worker(self):
        if worker := self.worker:
            self.worker = None
            worker.close()


@pytest.mark.usefixtures("brief_training")
def test_no_acknowledged_write_is_lost_and_nothing_erased_or_hidden_comes_back(kafka, tmp_path):
    settings = hypothesis.settings(
        max_examples=10,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        phases=[hypothesis.Phase.generate],  # Shrinking would take minutes with real servers.
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with LocalRedis() as server:
        run_state_machine_as_test(lambda: SiteMachine(server, kafka, tmp_path), settings=settings)


@pytest.mark.usefixtures("brief_training")
def test_a_ban_and_its_lifting_hold_through_every_loss_of_redis(kafka, tmp_path):
    with LocalRedis() as server, ExitStack() as stack:
        site = SiteMachine(server, kafka, tmp_path)
        stack.callback(site.teardown)
        site.open_the_site()
        site.link(["phone", "ann"])
        ban = partial(site.forget, "ann", for_good=True, by_command=True, told=True)
        lift = partial(site.lift, 0, by_command=True, told=True)
        for write in ban, lift:
            write()
            for lose in partial(site.rewind_redis, 0), partial(site.restore, 0), site.lose_redis:
                site.send_events([("ann", "mug"), ("phone", "saw")], by_command=False)
                lose()
                site.let_a_worker_catch_up(stays=False)
            site.snapshot_and_back_up()
        assert len(site.model.events) == 8
        site.restore(1)  # Redis is back in the ban, and no worker has told it of the lifting.
        row = {"user": "ann", "item": "pot", "timestamp": time.time()}
        site.command(True, "import", site.file("later.jsonl", row))
        assert ("ann", "pot") in [event[:2] for event in site.events()]
