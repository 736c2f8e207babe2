"""The demo from start to end."""

import logging
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from numba.core import event as numba_events

from headrace.data.histories import Histories, visit
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.events.memory import to_events
from headrace.reports.generations import describe
from headrace.reports.status import status
from headrace.settings import Settings
from headrace.settings.model import ModelSettings
from headrace.store.serving.answers import fresh_list, stored_list
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store
from headrace_batch.importing import import_file
from headrace_batch.refit import refit
from headrace_cli.demo.story import Story, log_story, shop_story
from headrace_cli.demo.traffic import send_traffic
from headrace_cli.file_notes import warn_of_unknown_types
from headrace_cli.logs import configure_logs
from headrace_cli.servers import LocalKafka, LocalRedis
from headrace_cli.terminal import progress_bar, say
from headrace_stream.api import serve_in_background
from headrace_stream.jobs.produce import produce_events, produce_file
from headrace_stream.worker.from_file import FileWorker
from headrace_stream.worker.worker import worker_in_background

PATIENCE_SECONDS = 120
VISITOR = "new-visitor"
SHOWN, SHOWN_WITH_REASONS = 5, 3

Progress = Callable[[int, int], None]
Value = TypeVar("Value")


class EventSender(NamedTuple):
    send_file: Callable[[Path, Progress], int]
    """Waits until the worker has taken the file's events, and gives their number."""
    send: Callable[[Events], None]


@contextmanager
def direct_sender(settings: Settings) -> Iterator[EventSender]:
    with closing(FileWorker(settings)) as worker:
        yield EventSender(worker.send_file, worker.send)


@contextmanager
def kafka_sender(settings: Settings) -> Iterator[EventSender]:
    with worker_in_background(settings) as worker:

        def send_file(path: Path, progress: Progress) -> int:
            sent, done = produce_file(path, settings).sent, 0
            while done < sent:
                done = next_value(lambda: worker.events, after=done)
                progress(done, sent)
            return sent

        send = partial(produce_events, settings=settings)
        yield EventSender(send_file, send)


def next_value(read: Callable[[], Value], after: Value) -> Value:
    """Waits until the worker has changed what `read` gives."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (value := read()) == after:
        if time.monotonic() > deadline:
            raise HeadraceError(f"the worker has made no progress for {PATIENCE_SECONDS} s")
        time.sleep(0.005)
    return value


def run_demo(given: Settings, file: Path | None, through_kafka: bool, stay: bool) -> None:
    # Only these of the user's settings are used, so the demo cannot reach their own servers.
    kept = ["key_prefix", "kafka_topic", *(ModelSettings.model_fields if file else ())]
    chosen: dict[str, Any] = {name: getattr(given, name) for name in kept}

    with ExitStack() as stack:
        stack.enter_context(numba_events.install_listener("numba:compile", CompileNotice()))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-demo-")))
        if file:
            say(f"Headrace on {file.name}", "bold")
            story = log_story(file, folder, given)
        else:
            say("Headrace on a simulated shop: its shoppers and products are made up", "bold")
            story = shop_story(folder)

        heading("Start local servers")
        chosen["redis_url"] = stack.enter_context(LocalRedis()).url
        say(f"  Redis at {chosen['redis_url']}")
        if through_kafka:
            kafka = stack.enter_context(LocalKafka())
            kafka.create_topic(given.kafka_topic, Settings().kafka_partitions)
            chosen["kafka_bootstrap"] = kafka.bootstrap
            say(f"  Kafka at {kafka.bootstrap}")
        configure_logs(logging.WARNING)  # Until here, the log has told of downloads.
        settings = Settings(**chosen, metrics_port=0, api_port=0)
        store = stack.enter_context(Store.open(settings))

        heading("Import the older 90% of the events, and refit")
        if story.listings:
            store.catalog.write(list(story.listings.values()))
            say(f"  {len(story.listings):,} items in the catalogue")
        with progress_bar("  import") as progress:
            warn_of_unknown_types(import_file(store, story.past, settings, progress).unknown_types)
        say(f"  {describe(refit(store, settings))}")

        heading(f"Stream the rest through {'Kafka and ' if through_kafka else ''}the worker")
        sender = stack.enter_context((kafka_sender if through_kafka else direct_sender)(settings))
        if story.present:
            with progress_bar("  stream") as progress:
                streamed = sender.send_file(story.present, progress)
            say(f"  {streamed:,} events learned from; their users' lists are in Redis")

        follow_visitor(story, sender, store, settings)
        if story.regular:
            show_shop_lists(story, story.regular, store, settings)

        heading("Serve the API and the console")
        address = stack.enter_context(serve_in_background(settings, status=status))
        say(f"  Console at {address}/")
        if stay:
            stay_up(settings, address, through_kafka, simulated=not file)


def heading(title: str) -> None:
    say()
    say(title, "bold")


def follow_visitor(story: Story, sender: EventSender, store: Store, settings: Settings) -> None:
    heading("A new visitor arrives (+ marks what is new in the list)")
    shown = show_list(story, fresh_list(store, settings, VISITOR, SHOWN), before=None)
    published = stored_list(store, VISITOR) or {}
    for number, item in enumerate(story.clicks, start=1):
        when = min(story.end + number * 10_000_000, time.time_ns() // 1000)
        event = {"user": VISITOR, "item": item, "timestamp": when}
        sender.send(to_events([event], Settings()))
        heading(f"The visitor clicks on {story.title(item)}")
        published = next_value(lambda: stored_list(store, VISITOR) or {}, after=published)
        shown = show_list(story, published, before=shown)


def show_list(story: Story, answer: dict[str, Any], before: list[str] | None) -> list[str]:
    items = [entry["item"] for entry in answer["items"][:SHOWN]]
    say(f"  source: {answer['source']}", "dim")
    for rank, item in enumerate(items, start=1):
        new = before is not None and item not in before
        say(f"  {'+' if new else ' '} {rank}. {story.title(item)}", "green" if new else None)
    return items


def show_shop_lists(story: Story, regular: str, store: Store, settings: Settings) -> None:
    engine, snapshot = LoadedEngine.load(store, settings).engine, store.histories.read([regular])

    def show(placement: str, history: Histories) -> None:
        query, now = Query(SHOWN_WITH_REASONS, placement), snapshot.now
        items = [entry.item for entry in engine.recommend(history, query, now).entries(0)]
        reasons = engine.explain(history, 0, items, now, query)
        say(f"  placement: {placement}", "dim")
        for rank, (item, why) in enumerate(zip(items, reasons, strict=True), start=1):
            price = story.listings[item].attributes["price"]
            say(f"    {rank}. {story.title(item):<24} {price:>7}  {why.text}")

    heading(f"A cart holds {' and '.join(map(story.title, story.cart))}")
    show("bought-together", visit(story.cart, snapshot.now))
    heading(f"A regular, {regular}, comes back")
    show("buy-again", snapshot.histories)


def stay_up(settings: Settings, address: str, through_kafka: bool, simulated: bool) -> None:
    redis = f"--redis-url {settings.redis_url.get_secret_value()}"
    heading("The servers stay up until Ctrl-C. Open the console or, in another terminal, try:")
    say(f"  curl {address}/v1/users/{VISITOR}/recommendations")
    say(f"  headrace recommend {VISITOR} {redis}")
    say(f"  headrace status {redis}")
    if through_kafka:
        say(f"  headrace produce clicks.csv --kafka-bootstrap {settings.kafka_bootstrap}")
    else:
        say(f"  headrace worker --file clicks.csv {redis}")
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        never = threading.Event()
        if simulated:
            say("Simulated shoppers keep coming, so the console's figures move.", "dim")
            send_traffic(address, settings, never)
        while True:  # A signal that reaches another thread would not end one long wait.
            time.sleep(0.2)


class CompileNotice(numba_events.Listener):  # type: ignore[misc]
    """numba sends this event only for a kernel that is not in its cache."""

    told = False

    def on_start(self, event: object) -> None:
        if not self.told:
            self.told = True
            say("First run: compiling kernels along the way. Later runs skip the wait.", "yellow")

    def on_end(self, event: object) -> None:
        pass
