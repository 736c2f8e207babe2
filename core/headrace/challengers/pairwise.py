"""Stochastic gradient steps that lift a liked item above a rival, for BPR and FPMC."""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.kernels import inline, lean
from headrace.model.simd import (
    LANES,
    Pointer,
    Vector,
    broadcast,
    fma,
    load,
    pointer,
    prefetch,
    store,
    total,
)
from headrace.model.tiles import prefetch_span

_AHEAD = 6


class Factors(NamedTuple):
    """score(user, previous, item) = bias[item] + targets[item] . (users[user], last[previous])"""

    users: Floats
    last: Floats
    targets: Floats
    bias: Floats


@lean
def place_rivals(
    starts: Ints, liked: Ints, drawn: Ints, places: Ints, marks: Ints, out: Ints
) -> None:
    """out[places[entry]] = drawn[entry], or -1 if the entry's user likes that item too.

    `marks` has a -1 for each item.
    """
    likers, items, rivals = pointer(marks, 0), pointer(liked, 0), pointer(drawn, 0)
    for user in range(len(starts) - 1):
        for entry in range(starts[user], starts[user + 1]):
            likers[items[entry]] = user
        for entry in range(starts[user], starts[user + 1]):
            rival = rivals[entry]
            out[np.uint32(places[np.uint32(entry)])] = -1 if likers[rival] == user else rival


@lean
def climb(factors: Factors, likes: Ints, rivals: Ints, rate: np.float32, ridge: np.float32) -> None:
    """For each (user, previous, item), a step up log sigmoid(item's score - rival's) - the ridge.

    A previous item of -1 is none, and a rival of -1 skips the step.
    """
    split, width = factors.users.shape[1], factors.targets.shape[1]
    users, last, rest = pointer(factors.users, 0), pointer(factors.last, 0), width - split
    targets, bias = pointer(factors.targets, 0), pointer(factors.bias, 0)
    kept = np.float32(1) - rate * ridge
    for step in range(len(rivals)):
        soon = min(step + _AHEAD, len(rivals) - 1)
        coming = pointer(likes, 3 * soon)
        prefetch_span(users, coming[0] * split, split)
        prefetch_span(last, coming[1] * rest, rest)
        prefetch_span(targets, coming[2] * width, width)
        prefetch_span(targets, rivals[soon] * width, width)
        prefetch(bias, rivals[soon])
        like, rival = pointer(likes, 3 * step), rivals[step]
        if rival < 0:
            continue
        user, item, depth = pointer(users, like[0] * split), like[2], rest * (like[1] >= 0)
        previous = pointer(last, max(like[1], 0) * rest)
        up, down = pointer(targets, item * width), pointer(targets, rival * width)
        next_up, next_down = pointer(up, split), pointer(down, split)
        products = _lead(user, up, down, split) + _lead(previous, next_up, next_down, depth)
        lead = total(products) + bias[item] - bias[rival]
        push = rate / (np.float32(1) + math.exp(min(lead, np.float32(30))))
        bias[item], bias[rival] = kept * bias[item] + push, kept * bias[rival] - push
        _move(user, up, down, split, broadcast(push), broadcast(kept))
        _move(previous, next_up, next_down, depth, broadcast(push), broadcast(kept))


@inline
def _lead(context: Pointer, up: Pointer, down: Pointer, length: int) -> Vector:
    products = broadcast(0)
    for at in range(0, length, LANES):
        products = fma(load(context, at), load(up, at) - load(down, at), products)
    return products


@inline
def _move(
    context: Pointer, up: Pointer, down: Pointer, length: int, push: Vector, kept: Vector
) -> None:
    for at in range(0, length, LANES):
        mine, liked, rival = load(context, at), load(up, at), load(down, at)
        store(context, at, fma(push, liked - rival, kept * mine))
        store(up, at, kept * liked + push * mine)
        store(down, at, kept * rival - push * mine)
