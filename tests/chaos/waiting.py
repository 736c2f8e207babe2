"""Bounded waits."""

import time


def within(seconds, condition):
    """Whether `condition` came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def until(condition, what, seconds=120):
    if not within(seconds, condition):
        raise TimeoutError(f"waited {seconds} s for {what}")
