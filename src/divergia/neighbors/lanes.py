"""Vector instructions for kernels that compare a panel of rows, one to a lane, with queries.

Numba cannot keep a tile of sums in registers by itself, so these loops are emitted as LLVM
vectors, which compile for any processor. Arrays must be C-contiguous, and indices are unchecked.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from divergia._core.compilation import emit_splat, instruction

# Rows in a panel: two vector registers. With a tile's height, the sums fill twelve of them.
WIDTH = 32 if binding.get_host_cpu_features().get("avx512f") else 16
HEIGHT = 6
SQUARE = WIDTH // 2
CACHE_LINE = 64

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_BYTES = ir.VectorType(ir.IntType(8), WIDTH)
_INDEX = ir.IntType(64)


def _unpack(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Replace each array among the arguments by its structure, with `data` and `shape`."""
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, args, strict=True)
    ]


def _lanes(builder: Any, array: Any, row: Any, kind: Any = _FLOATS) -> Any:
    """Point to a row of an array whose last axis is the lanes, counting over all other axes."""
    first = builder.gep(array.data, [builder.mul(row, _INDEX(WIDTH))])
    return builder.bitcast(first, kind.as_pointer())


def _multiplier(height: int) -> Any:
    def multiply(context: Any, panels: Any, p: Any, tiles: Any, t: Any, out: Any, row: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            in_bytes = signature.args[0].dtype == types.int8
            panels, p, tiles, query, out, row = _unpack(context, builder, signature, args)
            depth, flags = builder.extract_value(panels.shape, 1), ("contract",)
            tile, place = builder.udiv(query, _INDEX(HEIGHT)), builder.urem(query, _INDEX(HEIGHT))
            tile_size = builder.mul(builder.extract_value(tiles.shape, 1), _INDEX(HEIGHT))
            corner = builder.add(builder.mul(tile, tile_size), place)
            sums = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(height)]
            with cgutils.for_range(builder, depth) as step:
                level = builder.add(builder.mul(p, depth), step.index)
                if in_bytes:
                    rows = builder.load(_lanes(builder, panels, level, _BYTES), align=1)
                    rows = builder.sitofp(rows, _FLOATS)
                else:
                    rows = builder.load(_lanes(builder, panels, level), align=4)
                entries = builder.gep(
                    tiles.data, [builder.add(corner, builder.mul(step.index, _INDEX(HEIGHT)))]
                )
                for k, total in enumerate(sums):
                    entry = emit_splat(
                        builder, builder.load(builder.gep(entries, [_INDEX(k)])), WIDTH
                    )
                    product = builder.fmul(rows, entry, flags=flags)
                    builder.store(builder.fadd(builder.load(total), product, flags=flags), total)
            for k, total in enumerate(sums):
                target = _lanes(builder, out, builder.add(row, _INDEX(k)))
                builder.store(builder.load(total), target, align=4)

        return types.void(panels, types.int64, tiles, types.int64, out, types.int64), emit

    return instruction(multiply)


# multiply(panels, p, tiles, query, out, row) sets out[row] to the inner products of a query with
# the rows of panels[p]. `multiply_tile` does so for the whole tile that starts at that query.
multiply_one = _multiplier(1)
multiply_tile = _multiplier(HEIGHT)


@instruction
def transpose_square(context: Any, rows: Any, half: Any, column: Any, panels: Any, p: Any) -> Any:
    """Copy a square of `rows`, from `column` on, into the first or second half of panel p's lanes.

    `rows` has WIDTH rows, and its columns are padded to whole squares.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, half, column, panels, p = _unpack(context, builder, signature, args)
        stride, depth = (builder.extract_value(array.shape, 1) for array in (rows, panels))
        pointer, first = (
            ir.VectorType(ir.FloatType(), SQUARE).as_pointer(),
            builder.mul(half, _INDEX(SQUARE)),
        )

        def at(array: Any, row: Any, length: Any, place: Any) -> Any:
            flat = builder.add(builder.mul(row, length), place)
            return builder.bitcast(builder.gep(array.data, [flat]), pointer)

        sources = (at(rows, builder.add(first, _INDEX(k)), stride, column) for k in range(SQUARE))
        vectors = [builder.load(source, align=4) for source in sources]
        # Interleaving the two halves, once for each bit of an index, exchanges rows and columns.
        woven = [k // 2 + k % 2 * SQUARE for k in range(2 * SQUARE)]
        masks = [ir.VectorType(ir.IntType(32), SQUARE)(woven[k:][:SQUARE]) for k in (0, SQUARE)]
        for _ in range(SQUARE.bit_length() - 1):
            pairs = zip(vectors[: SQUARE // 2], vectors[SQUARE // 2 :], strict=True)
            vectors = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for k, vector in enumerate(vectors):
            level = builder.add(column, _INDEX(k))
            with builder.if_then(builder.icmp_signed("<", level, depth), likely=True):
                level = builder.add(builder.mul(p, depth), level)
                builder.store(vector, at(panels, level, _INDEX(WIDTH), first), align=4)

    return types.void(rows, types.int64, types.int64, panels, types.int64), emit


@instruction
def lanes_within(context: Any, values: Any, row: Any, limits: Any, place: Any) -> Any:
    """Return a bit for each lane of values[row] that is at most limits[place]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, row, limits, place = _unpack(context, builder, signature, args)
        limit = emit_splat(builder, builder.load(builder.gep(limits.data, [place])), WIDTH)
        flags = builder.fcmp_ordered(
            "<=", builder.load(_lanes(builder, values, row), align=4), limit
        )
        return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), _INDEX)

    return types.int64(values, types.int64, limits, types.int64), emit


@instruction
def prefetch(context: Any, values: Any, place: Any) -> Any:
    """Start to bring the line of values.flat[place] into the cache. Any place is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values, place = _unpack(context, builder, signature, args)
        word, address = ir.IntType(32), cgutils.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [address, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        entry = builder.bitcast(builder.gep(values.data, [place]), address)
        builder.call(hint, [entry, word(0), word(3), word(1)])

    return types.void(values, types.int64), emit


@instruction
def two_smallest(context: Any, values: Any, count: Any, least: Any, places: Any) -> Any:
    """Put each lane's two least of values[:count] in `least`, the first's row in `places`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values, count, least, places = _unpack(context, builder, signature, args)
        ends = [cgutils.alloca_once_value(builder, _FLOATS([float("inf")] * WIDTH)) for _ in (0, 1)]
        winners = cgutils.alloca_once_value(builder, _INTEGERS(None))
        with cgutils.for_range(builder, count) as step:
            new = builder.load(_lanes(builder, values, step.index), align=4)
            first, second = map(builder.load, ends)
            wins = builder.fcmp_ordered("<", new, first)
            loser = builder.select(wins, first, new)
            builder.store(builder.select(wins, new, first), ends[0])
            closer = builder.fcmp_ordered("<", loser, second)
            builder.store(builder.select(closer, loser, second), ends[1])
            row = emit_splat(builder, builder.trunc(step.index, ir.IntType(32)), WIDTH)
            builder.store(builder.select(wins, row, builder.load(winners)), winners)
        for k, end in enumerate(ends):
            builder.store(builder.load(end), _lanes(builder, least, _INDEX(k)), align=4)
        builder.store(builder.load(winners), _lanes(builder, places, _INDEX(0), _INTEGERS), align=4)

    return types.void(values, types.int64, least, places), emit
