"""Vector registers for numba kernels.

LLVM vectorises plain loops, but it will not keep a 64-float accumulator in registers across a loop
over scattered rows. A value of these types is one LLVM vector, which the compiler splits into
whatever registers the CPU has, so the kernels stay portable.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from sb3_novelty.kernels.compiling import subroutine

# Summing in any order and fusing multiplies into adds, as BLAS does. NaN and infinity still propagate.
_RELAXED = ("reassoc", "contract")
_CACHE_LINE = 64
# One item for each float32 in the CPU's widest register.
REGISTER = (0,) * (16 if binding.get_host_cpu_features().get("avx512f") else 8)


@subroutine
def aligned(rows: int, columns: int) -> np.ndarray:
    """An uninitialised float32 matrix that starts on a cache line."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = (-np.int64(memory.ctypes.data)) % _CACHE_LINE // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@subroutine
def zeroed(rows: int, columns: int) -> np.ndarray:
    """As :func:`aligned`, but filled with zeros."""
    matrix = aligned(rows, columns)
    for row in range(rows):
        for column in range(columns):
            matrix[row, column] = 0
    return matrix


class Lanes(types.Type):
    """``width`` float32 values that are held and computed together."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Lanes({width})")


def _vector_type(lanes: Lanes) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), lanes.width)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _vector_type(lanes))


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), _vector_type(lanes).as_pointer())


@intrinsic
def zeros(_typing: Any, width: Any) -> Any:
    """As many zeros as the tuple ``width`` has items: numba knows a tuple's length when it compiles."""
    lanes = Lanes(len(width))
    return lanes(width), lambda *_: ir.Constant(_vector_type(lanes), None)


@intrinsic
def load(_typing: Any, array: Any, _offset: Any, width: Any) -> Any:
    """Read from a float32 array, ``offset`` items past its start in memory. Bounds are not checked."""
    lanes = Lanes(len(width))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, lanes), align=4)

    return lanes(array, types.intp, width), emit


@intrinsic
def store(_typing: Any, array: Any, _offset: Any, lanes: Any) -> Any:
    """The inverse of :func:`load`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, lanes), align=4)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def transpose_tile(_typing: Any, target: Any, _to: Any, _target_stride: Any, source: Any, _from: Any, _stride: Any) -> Any:
    """Copy 8x8 float32 values, turning rows into columns. A stride is the distance between two rows of that array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(place: int, number: int) -> Any:
            array, start, stride = args[place : place + 3]
            offset = builder.add(start, builder.mul(stride, cgutils.intp_t(number)))
            data = context.make_array(signature.args[place])(context, builder, array).data
            return builder.bitcast(builder.gep(data, [offset]), _vector_type(Lanes(8)).as_pointer())

        rows = [builder.load(row(3, number), align=4) for number in range(8)]
        # Swap ever smaller blocks across the diagonal. Lanes 8 to 15 of a shuffle are those of its second row.
        for size in (4, 2, 1):
            upper = [lane + (8 - size if lane & size else 0) for lane in range(8)]
            for number in (number for number in range(8) if not number & size):
                pair = rows[number], rows[number + size]
                for shift in (0, size):
                    picks = ir.Constant(ir.VectorType(cgutils.int32_t, 8), [lane + shift for lane in upper])
                    rows[number + shift] = builder.shuffle_vector(*pair, picks)
        for number, values in enumerate(rows):
            builder.store(values, row(0, number), align=4)

    return types.none(target, types.intp, types.intp, source, types.intp, types.intp), emit


@intrinsic
def prefetch(_typing: Any, array: Any, _offset: Any, width: Any) -> Any:
    """Start to fetch what :func:`load` would read, without waiting for it. Any offset is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = builder.bitcast(_address(context, builder, signature, args, Lanes(1)), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        for byte in range(0, 4 * len(width), _CACHE_LINE):
            # For reading, into the second-level cache, as data.
            builder.call(fetch, [builder.gep(start, [cgutils.int32_t(byte)]), *map(cgutils.int32_t, (0, 2, 1))])

    return types.none(array, types.intp, width), emit


@intrinsic
def add(_typing: Any, left: Any, right: Any) -> Any:
    """``left + right``"""
    return left(left, right), lambda _context, builder, _signature, args: builder.fadd(*args)


@intrinsic
def add_scaled(_typing: Any, total: Any, _scale: Any, lanes: Any) -> Any:
    """``total + scale * lanes``"""

    return total(total, types.float32, lanes), lambda _context, builder, _signature, args: _add_scaled(builder, *args)


def _add_scaled(builder: Any, total: Any, scale: Any, values: Any) -> Any:
    empty = ir.Constant(values.type, None)
    first = builder.insert_element(empty, scale, cgutils.int32_t(0))
    repeated = builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(cgutils.int32_t, values.type.count), None))
    return builder.fadd(total, builder.fmul(repeated, values, flags=_RELAXED), flags=_RELAXED)


@intrinsic
def add_rows(
    _typing: Any, total: Any, _bits: Any, scales: Any, _scales_at: Any, rows: Any, _rows_at: Any, _stride: Any
) -> Any:
    """For each set bit i, add ``scales[scales_at + i]`` times the row at ``rows_at + i * stride``.

    This is the inner loop of the products that skip zeros. Offsets are as in :func:`load`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scales, rows = (
            builder.gep(context.make_array(signature.args[place])(context, builder, args[place]).data, [args[place + 1]])
            for place in (2, 4)
        )
        running, remaining = cgutils.alloca_once_value(builder, args[0]), cgutils.alloca_once_value(builder, args[1])
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        bits = builder.load(remaining)
        builder.cbranch(cgutils.is_not_null(builder, bits), body, end)
        builder.position_at_end(body)
        i = builder.cttz(bits, cgutils.true_bit)
        builder.store(builder.and_(bits, builder.sub(bits, bits.type(1))), remaining)
        row = builder.bitcast(builder.gep(rows, [builder.mul(i, args[6])]), args[0].type.as_pointer())
        scale = builder.load(builder.gep(scales, [i]))
        builder.store(_add_scaled(builder, builder.load(running), scale, builder.load(row, align=4)), running)
        builder.branch(test)
        builder.position_at_end(end)
        return builder.load(running)

    return total(total, types.int64, scales, types.intp, rows, types.intp, types.intp), emit


@intrinsic
def add_product(_typing: Any, total: Any, _left: Any, _right: Any) -> Any:
    """``total + left * right``"""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.fmul(args[1], args[2], flags=_RELAXED), flags=_RELAXED)

    return total(total, total, total), emit


@intrinsic
def sum_lanes(_typing: Any, lanes: Any) -> Any:
    """``sum(lanes)``"""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _vector_type(lanes)])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{lanes.width}f32")
        return builder.call(reduce, [ir.FloatType()(-0.0), args[0]], fastmath=_RELAXED)

    return types.float32(lanes), emit


@intrinsic
def relu(_typing: Any, lanes: Any) -> Any:
    """``max(lanes, 0)``, which keeps a NaN."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        # Not a comparison and a choice: LLVM would make that a masked store, which AMD's CPUs do ten times slower.
        vector = _vector_type(lanes)
        kind = ir.FunctionType(vector, [vector, vector])
        maximum = cgutils.get_or_insert_function(builder.module, kind, f"llvm.maximum.v{lanes.width}f32")
        return builder.call(maximum, [args[0], ir.Constant(vector, None)])

    return lanes(lanes), emit


@intrinsic
def nonzero_bits(_typing: Any, lanes: Any) -> Any:
    """An int64 whose bit i says whether lane i is not zero."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], ir.Constant(_vector_type(lanes), None))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes.width)), ir.IntType(64))

    return types.int64(lanes), emit


@intrinsic
def copy_bytes(_typing: Any, target: Any, _to: Any, source: Any, _from: Any, width: Any) -> Any:
    """Copy as many bytes as ``width`` has items, between these offsets of uint8 arrays. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(place: int) -> Any:
            array = context.make_array(signature.args[place])(context, builder, args[place])
            piece = ir.VectorType(ir.IntType(8), len(width))
            return builder.bitcast(builder.gep(array.data, [args[place + 1]]), piece.as_pointer())

        builder.store(builder.load(address(2), align=1), address(0), align=1)

    return types.none(target, types.intp, source, types.intp, width), emit


@intrinsic
def lowest_bit(_typing: Any, _bits: Any) -> Any:
    """The position of the lowest set bit of an int64, or 64 if it is 0."""
    return types.int64(types.int64), lambda _context, builder, _signature, args: builder.cttz(args[0], cgutils.false_bit)
