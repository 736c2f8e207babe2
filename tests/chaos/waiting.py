"""Bounded waits."""

import time


def within(seconds, condition, pause=0.05):
    """Whether `condition` came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def until(condition, what, seconds=120):
    if not within(seconds, condition):
        raise TimeoutError(f"waited {seconds} s for {what}")
