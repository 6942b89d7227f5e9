"""Products with listed rows of a factor, on whole vector registers.

A rank of 20 is too short for a compiler's own loop vectoriser, and unknown when it compiles. So a
factor is stored as a *table*, whose rows are padded with zeros to a multiple of eight, and these
loops hold up to 32 entries of a row in registers. LLVM splits the vectors to suit the processor.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from divergia._core.arrays import Array, Floats
from divergia._core.compilation import LOOP_OPTIONS, FunctionT, emit_splat

LANES = 8
_PANEL = 4 * LANES
_GRAM_ROWS = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_UNWRAPPED = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_FAST = ("contract", "reassoc", "nsz")


def row_loop(function: FunctionT) -> FunctionT:
    """Declare a loop that allocates nothing, so that threads do not fight over reference counts.

    Only kernels may call it. `register_jitable` would compile it anew for each kind of caller.
    """
    return cast(FunctionT, njit(_nrt=False, **_UNWRAPPED, **LOOP_OPTIONS)(function))


def zero_table(*shape: int) -> Floats:
    """Return zeros whose last axis is padded to whole vectors, each on one cache line."""
    padded = (*shape[:-1], -(-shape[-1] // LANES) * LANES)
    memory = np.zeros(math.prod(padded) + LANES)
    skip = -memory.ctypes.data // 8 % LANES
    return memory[skip : skip + math.prod(padded)].reshape(padded)


def as_table(matrix: Array) -> Floats:
    """Return a padded copy of `matrix`."""
    table = zero_table(*matrix.shape)
    table[..., : matrix.shape[-1]] = matrix
    return table


class _Emitter:
    """Writes the instructions of one loop over `table[rows[:count]]`."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        table, rows, first, second = (
            context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 1, 3, 4)
        )
        self.builder, self.count = builder, args[2]
        self.table, self.rows = table.data, rows.data
        self.first, self.second = first.data, second.data
        self.width = builder.extract_value(table.shape, 1)

    def at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(
            pointer, [self.width.type(offset) if type(offset) is int else offset]
        )

    def row(self, entry: Any) -> Any:
        index = self.builder.sext(self.builder.load(self.at(self.rows, entry)), self.width.type)
        return self.at(self.table, self.builder.mul(index, self.width))

    def slots(self, pointer: Any, start: Any, n_vectors: int) -> list[Any]:
        places = (self.at(self.at(pointer, start), LANES * k) for k in range(n_vectors))
        return [self.builder.bitcast(place, _VECTOR.as_pointer()) for place in places]

    def load(self, pointer: Any, start: Any, n_vectors: int) -> list[Any]:
        return [self.builder.load(slot, align=8) for slot in self.slots(pointer, start, n_vectors)]

    def spread(self, number: Any) -> Any:
        return emit_splat(self.builder, number, LANES)

    def add_multiple(self, slots: list[Any], number: Any, vectors: list[Any]) -> None:
        builder, spread = self.builder, self.spread(number)
        for slot, vector in zip(slots, vectors, strict=True):
            product = builder.fmul(spread, vector, flags=_FAST)
            total = builder.fadd(builder.load(slot, align=8), product, flags=_FAST)
            builder.store(total, slot, align=8)

    def registers(self, n_vectors: int) -> list[Any]:
        slots = [cgutils.alloca_once(self.builder, _VECTOR) for _ in range(n_vectors)]
        for slot in slots:
            self.builder.store(_VECTOR(None), slot)
        return slots

    def save(self, registers: list[Any], pointer: Any, start: Any) -> None:
        slots = self.slots(pointer, start, len(registers))
        for register, slot in zip(registers, slots, strict=True):
            self.builder.store(self.builder.load(register), slot, align=8)


def _over_panels(emit_panel: Callable[[_Emitter, Any, int], None]) -> Any:
    """Make f(table, rows, count, first, second) from its code for a few vectors of each row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        code = _Emitter(context, builder, signature, args)
        number = code.width.type
        rest = builder.urem(code.width, number(_PANEL))
        whole = builder.sub(code.width, rest)
        with cgutils.for_range_slice(builder, number(0), whole, number(_PANEL)) as (start, _):
            emit_panel(code, start, _PANEL // LANES)
        for n_vectors in range(1, _PANEL // LANES):
            with builder.if_then(builder.icmp_signed("==", rest, number(n_vectors * LANES))):
                emit_panel(code, whole, n_vectors)

    def typed(context: Any, table: Any, rows: Any, count: Any, first: Any, second: Any) -> Any:
        if all(array.layout == "C" for array in (table, rows, first, second)):
            return types.void(table, rows, types.intp, first, second), emit
        return None

    typed.__name__ = emit_panel.__name__
    return intrinsic(typed)


@_over_panels
def add_dots(code: _Emitter, start: Any, n_vectors: int) -> None:
    """second[e] += table[rows[e]] @ first."""
    builder, double = code.builder, ir.DoubleType()
    reduce = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(double, [double, _VECTOR]),
        f"llvm.vector.reduce.fadd.v{LANES}f64",
    )
    held = code.load(code.first, start, n_vectors)
    with cgutils.for_range(builder, code.count) as entry:
        total = _VECTOR(None)
        for mine, theirs in zip(
            held, code.load(code.row(entry.index), start, n_vectors), strict=True
        ):
            total = builder.fadd(total, builder.fmul(mine, theirs, flags=_FAST), flags=_FAST)
        place = code.at(code.second, entry.index)
        builder.store(builder.call(reduce, [builder.load(place), total], fastmath=_FAST), place)


@_over_panels
def combine(code: _Emitter, start: Any, n_vectors: int) -> None:
    """second[:] = sum of first[e] * table[rows[e]]."""
    sums = code.registers(n_vectors)
    with cgutils.for_range(code.builder, code.count) as entry:
        number = code.builder.load(code.at(code.first, entry.index))
        code.add_multiple(sums, number, code.load(code.row(entry.index), start, n_vectors))
    code.save(sums, code.second, start)


@_over_panels
def scatter(code: _Emitter, start: Any, n_vectors: int) -> None:
    """table[rows[e]] += first[e] * second."""
    held = code.load(code.second, start, n_vectors)
    with cgutils.for_range(code.builder, code.count) as entry:
        number = code.builder.load(code.at(code.first, entry.index))
        code.add_multiple(code.slots(code.row(entry.index), start, n_vectors), number, held)


@_over_panels
def _upper_gram(code: _Emitter, start: Any, n_vectors: int) -> None:
    """Fill the LANES x LANES blocks of `gram` that lie on and above the diagonal."""
    builder, number = code.builder, code.width.type
    for skipped in range(n_vectors):
        left, length = builder.add(start, number(skipped * LANES)), n_vectors - skipped
        tops = left if skipped else number(0), builder.add(left, number(LANES))
        with cgutils.for_range_slice(builder, *tops, number(_GRAM_ROWS)) as (top, _):
            sums = [code.registers(length) for _ in range(_GRAM_ROWS)]
            with cgutils.for_range(builder, code.count) as entry:
                row = code.row(entry.index)
                weight = code.spread(builder.load(code.at(code.first, entry.index)))
                vectors = [builder.fmul(weight, part) for part in code.load(row, left, length)]
                for k, registers in enumerate(sums):
                    lead = builder.load(code.at(code.at(row, top), k))
                    code.add_multiple(registers, lead, vectors)
            for k, registers in enumerate(sums):
                offset = builder.mul(builder.add(top, number(k)), code.width)
                code.save(registers, code.at(code.second, offset), left)


@row_loop
def gram(table: Floats, rows: Array, count: int, weights: Floats, out: Floats) -> None:
    """out[:] = sum of weights[e] * outer(table[rows[e]], table[rows[e]]), a square table."""
    _upper_gram(table, rows, count, weights, out)
    for k in range(LANES, len(out)):
        for j in range(k - k % LANES):
            out[k, j] = out[j, k]
