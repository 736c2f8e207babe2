import numpy as np
import pytest
from numba.core.errors import TypingError

from headrace.kernels import simd
from headrace.kernels.jit import kernel


@kernel
def apply_everything(numbers, out):
    simd.prefetch(numbers, 1 << 40)
    a, b = simd.load(numbers, 1), simd.load(simd.pointer(numbers, 16), 4)
    running = simd.broadcast(2)
    running += a
    for row, vector in enumerate(
        (a + b, a - b, a * b, a / b, simd.fma(a, b, a), simd.maximum(a, b), running)
    ):
        simd.store(out, row * simd.LANES, vector)
    mask = simd.greater(a, b)
    return simd.total(a), mask, simd.lowest_bit(mask)


def test_operations_match_numpy():
    numbers = np.random.default_rng(0).standard_normal(36, np.float32)
    out = np.zeros((7, 16), np.float32)
    total, mask, lowest = apply_everything(numbers, out)
    a, b = numbers[1:17], numbers[20:]
    expected = [a + b, a - b, a * b, a / b, a * b + a, np.maximum(a, b), a + 2]
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    assert total == pytest.approx(a.sum(), abs=1e-5)
    assert mask == (1 << np.flatnonzero(a > b)).sum()
    assert lowest == np.argmax(a > b)


@pytest.mark.parametrize("numbers", [np.zeros(36), np.zeros(72, np.float32)[::2]])
def test_memory_of_another_type_or_layout_does_not_compile(numbers):
    with pytest.raises(TypingError):
        apply_everything(numbers, np.zeros((7, 16), np.float32))


@kernel
def transpose_at(numbers, offset):
    simd.transpose(numbers, offset)


def test_transpose_turns_one_square_in_place():
    numbers = np.arange(3 * 256, dtype=np.float32).reshape(3, 16, 16)
    expected = np.array([numbers[0], numbers[1].T, numbers[2]])
    transpose_at(numbers, 256)
    np.testing.assert_array_equal(numbers, expected)


def test_aligned_zeros_start_on_a_cache_line():
    for rows in range(1, 20):
        zeros = simd.aligned_zeros(rows, 3)
        assert zeros.shape == (rows, 3)
        assert zeros.ctypes.data % 64 == 0
        assert not zeros.any()
