"""Eight floats as one value inside a kernel.

A step of a chain is a product with a small matrix, whose rows are too short for the compiler's
own vectoriser. LLVM splits these vectors to fit whichever registers the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from divergia._core.arrays import Floats
from divergia._core.compilation import emit_splat, instruction, loop

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="divergia.lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


@instruction
def load(context: Any, array: Any, index: Any) -> Any:
    """Read eight entries of a contiguous float64 array, from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8, typ=_VECTOR)

    return _LANES(array, types.intp), emit


@instruction
def store(context: Any, array: Any, index: Any, value: Any) -> Any:
    """Write eight entries of a contiguous float64 array, from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, _LANES), emit


@instruction
def splat(context: Any, value: Any) -> Any:
    """Repeat a float in every lane."""
    return _LANES(types.float64), lambda _, builder, __, args: emit_splat(builder, args[0], WIDTH)


def _binary(build: Any) -> Any:
    def operation(context: Any, x: Any, y: Any) -> Any:
        return _LANES(_LANES, _LANES), lambda _, builder, __, args: build(builder, *args)

    return intrinsic(operation)


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


add = _binary(lambda builder, x, y: builder.fadd(x, y))
subtract = _binary(lambda builder, x, y: builder.fsub(x, y))
multiply = _binary(lambda builder, x, y: builder.fmul(x, y))
maximum = _binary(_larger)


@instruction
def where_greater(context: Any, x: Any, y: Any, chosen: Any, other: Any) -> Any:
    """Take `chosen` in the lanes where x > y, and `other` elsewhere."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return _LANES(*[_LANES] * 4), emit


@instruction
def largest(context: Any, x: Any) -> Any:
    """Return the largest lane."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value, indices = args[0], ir.VectorType(ir.IntType(32), WIDTH)
        for distance in (4, 2, 1):
            partners = ir.Constant(indices, [lane ^ distance for lane in range(WIDTH)])
            value = _larger(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float64(_LANES), emit


@instruction
def equal_bits(context: Any, x: Any, y: Any) -> Any:
    """Return an integer with a bit set for each lane in which the two agree."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("==", *args), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_LANES, _LANES), emit


@loop
def padded(n: int) -> int:
    """Round up to whole vectors."""
    return (n + WIDTH - 1) // WIDTH * WIDTH


@loop
def aligned_zeros(n: int) -> Floats:
    """Return zeros that start on a cache line, since a load that straddles two costs double."""
    space = np.zeros(n + WIDTH)
    skip = -(np.int64(space.ctypes.data) // 8) % WIDTH
    return space[skip : skip + n]
