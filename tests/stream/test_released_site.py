"""All that a released version stored for a site on Kafka, which every later one must open."""

import asyncio
import gzip
import io
import json
from base64 import b64decode
from contextlib import closing
from itertools import chain

import numpy as np
import pytest
import urllib3
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from headrace import Recommender
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.redis.connection import Server
from headrace_stream.api import serve_in_background
from headrace_stream.kafka.topics import COMPACTED, Topics
from store.test_version_1 import FOLDER
from stream.commands import command

SITE = FOLDER / "site"
KEYS, KAFKA, ANSWERS = (
    json.loads(gzip.decompress((SITE / f"{name}.json.gz").read_bytes()))
    for name in ("keys", "kafka", "answers")
)
RECORDS = len(KAFKA["topics"]["events"]["records"])
WITHHELD = {"tea-1", "tea-2", "tea-3", "saw-1", "spam"}


@pytest.fixture
def site(bare_site):
    bare_site.configure(
        identify_event="identify",
        factors=8,
        list_size=5,
        explore_share=0,
        api_port=0,
        api_timeout_seconds=60,
    )
    return bare_site


VARIANTS = "tea-5", "tea-6"


def load_topics(site):
    """Gives the name, the address and the topics' ids that stand for those of the release."""

    async def load(name, rows):
        async with AIOKafkaProducer(bootstrap_servers=site.kafka.bootstrap) as producer:
            sends = [
                await producer.send(name, value and b64decode(value), key and b64decode(key), 0, at)
                for key, value, at in rows
            ]
            await asyncio.gather(*sends)
        with closing(Topics(site.settings)) as topics:
            return (await topics.find(name)).id

    async def commit():
        options = {"bootstrap_servers": site.kafka.bootstrap, "enable_auto_commit": False}
        async with AIOKafkaConsumer(group_id=site.topic, **options) as consumer:
            consumer.assign([partition := TopicPartition(site.topic, 0)])
            await consumer.commit({partition: RECORDS})

    renamed = {KAFKA["name"]: site.topic, KAFKA["bootstrap"]: site.kafka.bootstrap}
    made = {"events": (site.topic, {}), "journal": (site.settings.journal_topic, COMPACTED)}
    for kind, (name, config) in made.items():
        site.kafka.create_topic(name, 1, config)
        topic = KAFKA["topics"][kind]
        renamed[topic["id"]] = asyncio.run(load(name, topic["records"]))
    asyncio.run(commit())
    return renamed


def load_keys(site, renamed):
    with closing(Server(site.settings)) as server:
        for key, rows in KEYS.items():
            for name, *parts in (map(b64decode, row) for row in rows):
                if key.endswith((":state", ":watermarks")):
                    for old, new in renamed.items():
                        parts = [part.replace(old.encode(), new.encode()) for part in parts]
                server.call((name.decode(), site.settings.key_prefix + key, *parts))


def get(url, path):
    answer = urllib3.request("GET", url + path, timeout=60)
    return answer.json() if answer.status == 200 else answer.status


def has_all_of(found, written):
    """A later version may add fields to an answer."""
    if isinstance(written, dict) and isinstance(found, dict):
        return all(has_all_of(found.get(name), part) for name, part in written.items())
    if isinstance(written, list) and isinstance(found, list):
        return len(found) == len(written) and all(map(has_all_of, found, written))
    return found == written


def exported(site):
    return sorted(map(json.loads, command(site.settings, "export").stdout.splitlines()), key=str)


def assert_whole(site, url):
    # A purchase that is read from Kafka again gets a fingerprint that covers its order.
    found, written = (
        sorted(str(each | {"fingerprint": ""} if "order" in each else each) for each in events)
        for events in (exported(site), ANSWERS["events"])
    )
    assert found == written
    with site.store() as store:
        assert (
            store.histories.load(to_events(ANSWERS["events"], Settings(identify_event="identify")))
            == 0
        )
    for item, listing in ANSWERS["items"].items():
        assert has_all_of(get(url, f"/v1/items/{item}"), listing), item
    assert get(url, "/v1/items/gone") == get(url, "/v1/items/recalled") == 404
    placements = get(url, "/v1/placements")["placements"]
    assert list(placements) == list(ANSWERS["placements"])
    assert has_all_of(placements, ANSWERS["placements"])
    assert all(each["public"] for each in placements.values())
    with site.store() as store:
        assert store.aliases.everything() == {"phone": "user-0", "tablet": "user-11"}
        assert len(store.dead_letters.read()) == 2
    erased = site.directory / "erased.jsonl"
    erased.write_text("".join(json.dumps(event) + "\n" for event in ANSWERS["erased"]))
    command(site.settings, "import", erased)
    assert len(exported(site)) == len(ANSWERS["events"])
    assert not WITHHELD & set(chain(*served_lists(url).values()))


def assert_same_outcomes(url):
    """The days' rows are left out, since they expire."""
    found = get(url, "/v1/outcomes")
    for part in "sources", "generations":
        assert has_all_of(found[part], ANSWERS["outcomes"][part])


def served_lists(url):
    return {path: items_of(get(url, f"{path}&track=false")) for path in ANSWERS["lists"]}


def items_of(answer):
    return [entry["item"] for entry in answer["items"]]


def wait_for_all_events(site):
    with site.store() as store:
        site.until(
            lambda: any(
                source.startswith(site.topic) and source.endswith("/lists") and at == {0: RECORDS}
                for source, at in store.watermarks.everything().items()
            )
        )


def test_its_store_serves_the_same_lists_and_a_worker_goes_on_from_it(site):
    load_keys(site, load_topics(site))
    assert {user: site.list_of(user) for user in ANSWERS["stored"]} == ANSWERS["stored"]
    with serve_in_background(site.settings) as url:
        shared = [
            item in items_of(ANSWERS["lists"][path])
            for path, items in served_lists(url).items()
            for item in items
        ]
        assert len(shared) == sum(len(each["items"]) for each in ANSWERS["lists"].values())
        # The release had not yet counted the people on the trail, who now start trends at once.
        assert np.mean(shared) > 0.5
        with site.store() as store:
            saved = store.generations.read(store.generations.manifest().generations[0].blob)
        loaded = Engine.from_state(saved, site.settings).state()
        assert saved.keys() - loaded.keys() == {"trend.pending"}
        changed = {
            key for key in loaded.keys() & saved if not np.array_equal(saved[key], loaded[key])
        }
        assert not {key for key in changed if not key.startswith("ranker")}
        assert get(url, "/v1/trending?track=false")["generation"] == 1
        with site.worker() as worker:
            assert_same_outcomes(url)
            assert_whole(site, url)
        assert worker.events == 0


@pytest.mark.usefixtures("brief_training")
def test_its_backup_restores_whole_with_no_kafka(site, settings):
    site.settings = site.settings.model_validate(
        site.settings.model_dump(include={"identify_event", "api_port", "api_timeout_seconds"})
        | settings.model_dump(exclude_unset=True)
    )
    command(site.settings, "restore", SITE / "backup")
    with serve_in_background(site.settings) as url:
        assert_same_outcomes(url)
        assert_whole(site, url)


def test_an_empty_redis_comes_back_from_its_topics(site):
    load_topics(site)
    with site.worker():
        wait_for_all_events(site)
        with serve_in_background(site.settings) as url:
            assert_whole(site, url)


def test_its_saved_recommender_gives_the_same_answers():
    """But for two variants, which are now one product, and the little that they move scores."""
    saved = gzip.decompress((SITE / "recommender.npz.gz").read_bytes())
    recommender = Recommender.load(io.BytesIO(saved))
    for placement, lists in ANSWERS["recommender"].items():
        for user, written in lists.items():
            entries = recommender.recommend(user, 5, placement=placement)
            wanted = {item: score for item, score in written.items() if item not in VARIANTS}
            found = [each for each in entries if each.item not in VARIANTS][: len(wanted)]
            assert [each.item for each in found] == list(wanted)
            assert dict(found) == pytest.approx(wanted, abs=0.25)
