"""Finds the highest scores without sorting."""

import numpy as np

from headrace.arrays import Doubles, Floats, Ints, Single
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import LANES, broadcast, greater, load, lowest_bit, set_bits, store


@inline
def count_above(scores: Floats, length: int, bar: Single) -> int:
    """`scores` must be no higher than `bar` from `length` to the end of that vector."""
    above, level = 0, broadcast(bar)
    for first in range(0, length, LANES):
        above += set_bits(greater(load(scores, first), level))
    return above


@inline
def _from_bits(bits: int) -> Single:
    return np.int32(bits).view(np.float32)


@no_alloc
def select_best(scores: Floats, length: int, quota: int, chosen: Ints) -> int:
    """Writes the places of the `quota` highest positive scores, or an eighth more, to `chosen`.

    Returns how many. `scores` needs room for a vector past `length`. Counting the scores above a
    bar runs in vectors, so bisecting for the bar beats a heap; floats order as their bits do.
    """
    store(scores, length, broadcast(0))
    limit, low, high = quota + quota // 8, 0, 0x7F800000
    above = count_above(scores, length, _from_bits(low))
    while above > limit and high - low > 1:
        middle = (low + high) // 2
        count = count_above(scores, length, _from_bits(middle))
        if count >= quota:
            low, above = middle, count
        else:
            high = middle

    # Ties can leave too many above the low bar; then only so many of the tied ones get in.
    ties_wanted = limit - count_above(scores, length, _from_bits(high)) if above > limit else limit
    found, bar = 0, broadcast(_from_bits(low))
    for first in range(0, length, LANES):
        winners = greater(load(scores, first), bar)
        while winners:
            place = first + lowest_bit(winners)
            winners &= winners - 1
            ties_wanted -= scores[place] <= _from_bits(high)
            chosen[found] = place
            found += ties_wanted >= 0 or scores[place] > _from_bits(high)
    return found


@no_alloc
def keep_best(rows: Ints, scores: Floats, count: int, best_rows: Ints, best_scores: Floats) -> int:
    """Insertion-sorts the best of the first `count` into the outputs; returns how many."""
    kept, room = 0, len(best_rows)
    for index in range(count):
        if kept == room and not scores[index] > best_scores[room - 1]:
            continue
        kept = min(kept + 1, room)
        place = kept - 1
        while place > 0 and best_scores[place - 1] < scores[index]:
            best_rows[place], best_scores[place] = best_rows[place - 1], best_scores[place - 1]
            place -= 1
        best_rows[place], best_scores[place] = rows[index], scores[index]
    return kept


@inline
def promote(lists: Ints, lengths: Ints, index: int, levels: Doubles, column: int, row: int) -> None:
    """Moves a row whose level has risen to its place in one of the lists of top items."""
    top, count, level = lists[index], lengths[index], levels[row, column]
    if count == len(top) and level < levels[top[count - 1], column]:
        return
    place = 0
    while place < count and top[place] != row:
        place += 1
    if place == count:
        lengths[index] = min(count + 1, len(top))
        place = min(count, len(top) - 1)
    while place > 0 and levels[top[place - 1], column] < level:
        top[place] = top[place - 1]
        place -= 1
    top[place] = row
