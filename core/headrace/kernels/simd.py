"""Explicit vectors of 16 float32 lanes for kernels, where the auto-vectoriser does poorly.

Everything is portable LLVM vector code: one register with AVX-512, two with AVX2, four with NEON.
The operations work only inside kernels, and none checks bounds. Memory is a C-contiguous array,
indexed as if it were flat, or a `pointer` into one. Vectors support `+`, `-`, `*` and `/`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from headrace.arrays import Floats

LANES = 16

# What these are in compiled code has no Python counterpart.
Vector = Any
Pointer = Any

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_vector = _VectorType(f"float32x{LANES}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line: a vector that straddles two lines costs two loads."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES, np.float32)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + size].reshape(shape)


def _operation(
    result: Any, *parameters: Any, holding: Any = types.float32
) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)`, which writes LLVM code, callable from kernels.

    A parameter of None stands for memory, and arrives as the address of its first element.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            value = emit(builder, *values)
            return context.get_dummy_value() if value is None else value

        def resolve(*given: Any) -> Any:
            if parameters[0] is not None:
                return result(*parameters), generate
            memory = given[0]
            flat = isinstance(memory, types.CPointer) or getattr(memory, "layout", "") == "C"
            if not flat or (_vector in (result, *parameters) and memory.dtype != holding):
                return None
            returned = types.CPointer(memory.dtype) if result is None else result
            return returned(memory, *parameters[1:]), generate

        # numba reads the number of arguments from the function's signature.
        typers: list[Any] = [
            lambda _, a: resolve(a),
            lambda _, a, b: resolve(a, b),
            lambda _, a, b, c: resolve(a, b, c),
        ]
        typer = typers[len(parameters) - 1]
        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typer)

    return define


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _vector_address(builder: Any, memory: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(memory, [offset], inbounds=True), _VECTOR.as_pointer())


@_operation(None, None, types.intp)
def pointer(builder: Any, memory: Any, offset: Any) -> Any:
    """The address of `memory[offset]`, of any element type, to be indexed like an array.

    Unlike a slice it costs no reference count, so the array must be kept alive by other means:
    an argument of the outermost kernel always is. Take pointers at the top of a kernel: an array
    that is used after a call to another kernel gets counted, with atomic instructions.
    """
    return builder.gep(memory, [offset], inbounds=True)


@_operation(_vector, None, types.intp)
def load(builder: Any, memory: Any, offset: Any) -> Any:
    """memory[offset : offset + 16]"""
    return builder.load(_vector_address(builder, memory, offset), align=4)


@_operation(_vector, None, types.intp, holding=types.int16)
def widen(builder: Any, memory: Any, offset: Any) -> Any:
    """memory[offset : offset + 16], from 16-bit integers."""
    shorts = ir.VectorType(ir.IntType(16), LANES).as_pointer()
    address = builder.bitcast(builder.gep(memory, [offset], inbounds=True), shorts)
    return builder.sitofp(builder.load(address, align=2), _VECTOR)


@_operation(types.void, None, types.intp, _vector)
def store(builder: Any, memory: Any, offset: Any, vector: Any) -> None:
    """memory[offset : offset + 16] = vector"""
    builder.store(vector, _vector_address(builder, memory, offset), align=4)


@_operation(types.void, None, types.intp)
def prefetch(builder: Any, memory: Any, offset: Any) -> None:
    """Starts to bring the cache line of `memory[offset]` in. Any offset is safe."""
    address = builder.bitcast(builder.gep(memory, [offset]), cgutils.voidptr_t)
    read, keep, data = _INT(0), _INT(3), _INT(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)


@_operation(_vector, types.float32)
def broadcast(builder: Any, number: Any) -> Any:
    """`number` in every lane."""
    first = builder.insert_element(_VECTOR(ir.Undefined), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


@_operation(_vector, _vector, _vector, _vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, a, b, c)


@_operation(_vector, _vector, _vector)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """In each lane, a if a > b, else b."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(_vector, _vector)
def bits_as_number(builder: Any, vector: Any) -> Any:
    """In each lane, the float's 32 bits read as an integer."""
    return builder.sitofp(builder.bitcast(vector, ir.VectorType(_INT, LANES)), _VECTOR)


@_operation(types.float32, _vector)
def total(builder: Any, vector: Any) -> Any:
    """The sum of the lanes, always added in the same order."""
    while (half := vector.type.count // 2) >= 1:
        low, high = (
            builder.shuffle_vector(vector, vector, ir.VectorType(_INT, half)(list(lanes)))
            for lanes in (range(half), range(half, 2 * half))
        )
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, _INT(0))


@_operation(types.void, None, types.intp)
def transpose(builder: Any, memory: Any, offset: Any) -> None:
    """Transposes, in place, the 16 x 16 matrix in memory[offset : offset + 256]."""
    first, half = _vector_address(builder, memory, offset), LANES // 2
    addresses = [builder.gep(first, [_INT(row)]) for row in range(LANES)]
    rows = [builder.load(address, align=4) for address in addresses]
    zips = [
        ir.VectorType(_INT, LANES)([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)])
        for start in (0, half)
    ]
    for _ in range(4):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [builder.shuffle_vector(a, b, lanes) for a, b in pairs for lanes in zips]
    for row, address in zip(rows, addresses, strict=True):
        builder.store(row, address, align=4)


@_operation(_vector, None, types.intp)
def row_totals(builder: Any, memory: Any, offset: Any) -> Any:
    """The sum of each row of the 16 x 16 matrix in memory[offset : offset + 256]."""
    first = _vector_address(builder, memory, offset)
    rows = [builder.load(builder.gep(first, [_INT(row)]), align=4) for row in range(LANES)]
    even, odd = (ir.VectorType(_INT, LANES)(list(range(at, 2 * LANES, 2))) for at in (0, 1))
    while len(rows) > 1:
        rows = [
            builder.fadd(builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd))
            for a, b in zip(rows[::2], rows[1::2], strict=True)
        ]
    return rows[0]


@_operation(types.int64, _vector, _vector)
def greater(builder: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says whether a[i] > b[i]."""
    bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@_operation(types.int64, types.int64)
def lowest_bit(builder: Any, mask: Any) -> Any:
    """The position of the lowest set bit; `mask &= mask - 1` then clears it."""
    return builder.cttz(mask, cgutils.false_bit)


@_operation(types.int64, types.int64)
def set_bits(builder: Any, mask: Any) -> Any:
    """How many bits are set."""
    return builder.ctpop(mask)


def _define_operator(instruction: str, *operators: Any) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values)

    for each in operators:
        type_callable(each)(lambda _: lambda a, b: _vector if a == b == _vector else None)
        lower_builtin(each, _VectorType, _VectorType)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)
