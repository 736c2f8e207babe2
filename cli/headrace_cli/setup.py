"""What a new stack lacks: the events' topic, the journal, and keys for the API."""

import asyncio
from contextlib import closing
from pathlib import Path
from secrets import token_hex
from tempfile import NamedTemporaryFile

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace_stream.kafka.journal_topic import ensure_journal
from headrace_stream.kafka.topics import Topic, Topics


def ensure_topic(settings: Settings) -> Topic:
    async def ensure() -> Topic:
        with closing(Topics(settings)) as topics:
            topic = await topics.ensure(settings.kafka_topic)
            await ensure_journal(topics, settings)
            return topic

    return asyncio.run(ensure())


def ensure_keys(path: Path) -> bool:
    """Writes a settings file that only its owner can read. False if there is a file already."""
    try:
        with NamedTemporaryFile("w", dir=path.parent) as draft:
            for use in "read", "history", "write":
                draft.write(f'api_{use}_key = "{token_hex(24)}"\n')
            draft.flush()
            path.hardlink_to(draft.name)  # A link is atomic, and fails if the file exists.
    except FileExistsError:
        return False
    except OSError as error:
        raise HeadraceError(
            f"cannot write keys to {path} ({error.strerror}); name a file in a folder of your own"
        ) from None
    return True
