"""Bounded waits."""

import time


def within(seconds, condition, pause=0.05):
    """What `condition` gives once it is true, or False if that takes too long."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return found


def until(condition, what, seconds=120, pause=0.05):
    if not (found := within(seconds, condition, pause)):
        raise TimeoutError(f"waited {seconds} s for {what}")
    return found
