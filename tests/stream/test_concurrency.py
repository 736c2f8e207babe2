import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from headrace.errors import HeadraceError, Outage
from headrace.kernels.threads import ahead
from headrace_stream.concurrency import finish_shielded, first_of


@pytest.mark.parametrize(
    ("error", "raised"),
    [(HeadraceError("fatal"), HeadraceError), (Outage("passing"), asyncio.CancelledError)],
)
def test_a_stop_during_cleanup_hides_no_fatal_error_and_is_not_lost(error, raised):
    closed = []

    async def close(outer):
        outer.cancel()
        for _ in range(10):  # The cancellation makes its way down.
            await asyncio.sleep(0)
        closed.append(True)

    async def fail(outer):
        try:
            raise error
        finally:
            await finish_shielded(close(outer))

    async def retry():
        try:
            await first_of(fail(asyncio.current_task()), asyncio.sleep(60))
        except Outage:
            await asyncio.sleep(0)

    with pytest.raises(raised):
        asyncio.run(retry())
    assert closed


def test_a_lasting_thread_makes_every_value_and_closing_waits_for_it():
    made = []

    def values():
        while True:
            made.append(threading.current_thread())
            yield len(made)

    with ThreadPoolExecutor(1) as thread:
        for _ in range(2):
            with closing(ahead(values(), thread)) as coming:
                next(coming)
        assert len(made) == 4 and len(set(made) - {threading.current_thread()}) == 1
