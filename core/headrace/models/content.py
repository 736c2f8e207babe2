"""A map from what the catalogue says of an item to the factor space: hashed words and a ridge."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from xxhash import xxh3_128_digest

from headrace.arrays import Floats, Longs, name_key
from headrace.data.catalog import Catalog, Listing, attribute_values, words_of
from headrace.models.als.search import ItemFactors

BUCKETS = 2**15
RIDGES = (0.3, 1.0, 3.0, 10.0)
MOST_ITEMS = 100_000
"""The map learns from so many items, those with the longest factors."""
_STEPS, _MOST_TO_CHOOSE_BY, _BLOCK = 20, 10_000, 4096
WIDTH = 128
"""Longer embeddings are projected to so many numbers, which take the first buckets."""


def no_map(rank: int) -> Floats:
    return np.zeros((0, rank), np.float32)


def learn_map(
    catalog: Catalog | None, names: list[str], fitted: ItemFactors, events: Longs
) -> Floats:
    """(BUCKETS, rank + 1). An item's features times this give its vector, and then the log of how
    many times as many events it draws as the typical item."""
    longest = np.argsort(-fitted.norms, kind="stable").tolist() if catalog else []
    known = {row: found for row in longest if catalog and (found := catalog.get(names[row]))}
    rows = list(known)[:MOST_ITEMS]
    if not rows:
        return no_map(len(fitted.diagonal))
    features = features_of([known[row] for row in rows])
    used, targets = np.unique(features.indices), fitted.factors[rows]
    features = features[:, used]
    draw = np.log(events[rows, None].clip(1), dtype=np.float32)
    content_map = np.zeros((BUCKETS, targets.shape[1] + 1), np.float32)
    content_map[used] = np.hstack(
        [
            _ridge(features, each, _best_ridge(features, each))
            for each in (targets, draw - draw.mean())
        ]
    )
    return content_map


def predict_factors(content_map: Floats, listings: Sequence[Listing]) -> Floats:
    return np.asarray(features_of(listings) @ content_map)


def embeddings_of(listings: Sequence[Listing]) -> Floats:
    """(listings, WIDTH): rows of length 1, or 0 for a listing that has no embedding."""
    vectors = np.zeros((len(listings), WIDTH), np.float32)
    for size in {len(each.embedding) for each in listings} - {0}:
        places = [at for at, each in enumerate(listings) if len(each.embedding) == size]
        for first in range(0, len(places), _BLOCK):
            some = places[first : first + _BLOCK]
            given = np.frombuffer(b"".join(listings[at].embedding for at in some), "<f4")
            given = given.reshape(len(some), -1)
            given = given / np.abs(given).max(axis=1, keepdims=True).clip(1e-30)
            vectors[some] = given @ _projection(given.shape[1])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30))


@lru_cache(4)
def _projection(length: int) -> Floats:
    """Random signs, which keep angles about as they were. Hashes make them, so they last."""
    if length <= WIDTH:
        return np.eye(length, WIDTH, dtype=np.float32)
    digests = b"".join(xxh3_128_digest(str(at).encode()) for at in range(length))
    return (
        np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(length, WIDTH) * np.float32(2) - 1
    )


def _terms(listing: Listing) -> Iterator[str]:
    words = words_of(listing.title)
    yield from words
    yield from map(" ".join, pairwise(words))
    yield from (f"category:{category}" for category in listing.categories)
    for name, values in listing.attributes.items():
        for value in attribute_values(values):
            yield f"{name}={value}"
            if isinstance(value, str):
                yield from words_of(value)
            elif math.isfinite(value):
                yield f"{name}~{round(2 * math.asinh(value))}"


def features_of(listings: Sequence[Listing]) -> sp.csr_array:
    """A row for each listing. Its words have length 1, as has its embedding."""
    buckets = [sorted({name_key(term) % BUCKETS for term in _terms(each)}) for each in listings]
    counts = np.array([len(each) for each in buckets])
    values = np.repeat(counts.clip(1) ** -0.5, counts).astype(np.float32)
    columns = np.array([bucket for each in buckets for bucket in each], np.int32)
    words = sp.csr_array((values, columns, np.append(0, counts.cumsum())), (len(counts), BUCKETS))
    if not any(each.embedding for each in listings):
        return words
    embeddings = sp.csr_array(embeddings_of(listings))
    embeddings.resize(words.shape)
    return words + embeddings


def _best_ridge(features: sp.csr_array, targets: Floats) -> float:
    """The one that best guesses a fifth of the items from the others."""
    places = np.arange(min(len(targets), _MOST_TO_CHOOSE_BY))
    held, kept = places[places % 5 == 2], places[places % 5 != 2]

    def error(ridge: float) -> float:
        guessed = features[held] @ _ridge(features[kept], targets[kept], ridge)
        return float(np.square(guessed - targets[held]).sum())

    return min(RIDGES, key=error)


def _ridge(features: sp.csr_array, targets: Floats, ridge: float) -> Floats:
    """Solves (X'X + ridge) W = X'Y by conjugate gradients, every column at once."""
    residual = features.T @ targets
    solution, direction = np.zeros_like(residual), residual.copy()
    size = (residual * residual).sum(0)
    for _ in range(_STEPS):
        moved = features.T @ (features @ direction) + np.float32(ridge) * direction
        step = size / ((direction * moved).sum(0) + np.float32(1e-30))
        solution += step * direction
        residual -= step * moved
        size, before = (residual * residual).sum(0), size
        direction = residual + size / (before + np.float32(1e-30)) * direction
    return np.asarray(solution, np.float32)


def item_features(catalog: Catalog | None, names: list[str]) -> sp.csr_array | None:
    """Items by the hashed words of their listings, or None if there are none."""
    if not catalog:
        return None
    features = features_of([catalog.get(name) or Listing("") for name in names])
    return features[:, np.unique(features.indices)] if features.nnz else None
