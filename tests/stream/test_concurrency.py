import asyncio
import threading

import pytest

from headrace.errors import HeadraceError, Outage
from headrace_stream.concurrency import finish_shielded, first_of, overlapped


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


def test_every_batch_after_the_first_is_begun_on_one_lasting_thread():
    threads, finished = set(), []

    def begin(batch):
        threads.add(threading.current_thread())
        return batch

    overlapped(range(5), begin, finished.append)
    assert finished == list(range(5))
    assert len(threads - {threading.current_thread()}) == 1
