"""Matrix multiplication of operands that are already in the CPU cache.

BLAS first packs both operands into its own layout, which at these sizes takes a sixth of its time.
"""

from typing import Any

from numba.core import cgutils, codegen, config, types

from fvrepro._typing import Float32Array
from fvrepro.method.kernels import kernel
from fvrepro.method.kernels.simd import FLOAT_VECTOR, LANES, emit_splat, intrinsic

_TILE_ROWS = 6
# A tile's accumulators must fit in registers: 32 vectors of 16 lanes with AVX-512, otherwise 8.
_CPU_FEATURES = getattr(config, "CPU_FEATURES", None) or codegen.get_host_cpu_features()
_MAX_TILE_VECTORS = 4 if "+avx512f" in _CPU_FEATURES else 1


def _make_tile_multiplier(vector_count: int) -> Any:
    """Make an intrinsic that computes the tile of `out` that starts at (`row`, `column`).

    The tile has `_TILE_ROWS` rows and `vector_count * LANES` columns.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, out = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args[:3], values[:3], strict=True)
        )
        row, column = values[3:]
        index_type = row.type

        def get_pointer(array: Any, i: Any, j: Any) -> Any:
            width = builder.extract_value(array.shape, 1)
            return builder.gep(array.data, [builder.add(builder.mul(i, width), j)])

        def get_vector_pointer(array: Any, i: Any, vector_index: int) -> Any:
            pointer = get_pointer(array, i, builder.add(column, index_type(vector_index * LANES)))
            return builder.bitcast(pointer, FLOAT_VECTOR.as_pointer())

        # Row indices are clamped, so a partial tile computes its last row more than once.
        last_row = builder.sub(builder.extract_value(out.shape, 0), index_type(1))
        rows = [builder.add(row, index_type(offset)) for offset in range(_TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", i, last_row), i, last_row) for i in rows]
        tile = [
            [cgutils.alloca_once_value(builder, FLOAT_VECTOR(None)) for _ in range(vector_count)]
            for _ in rows
        ]
        with cgutils.for_range(builder, builder.extract_value(left.shape, 1)) as loop:
            pointers = [get_vector_pointer(right, loop.index, v) for v in range(vector_count)]
            factors = [builder.load(pointer, align=4, typ=FLOAT_VECTOR) for pointer in pointers]
            for i, accumulators in zip(rows, tile, strict=True):
                value = emit_splat(builder, builder.load(get_pointer(left, i, loop.index)))
                for factor, accumulator in zip(factors, accumulators, strict=True):
                    term = builder.fmul(value, factor, flags=("contract",))
                    total = builder.fadd(builder.load(accumulator), term, flags=("contract",))
                    builder.store(total, accumulator)
        for i, accumulators in zip(rows, tile, strict=True):
            for v, accumulator in enumerate(accumulators):
                builder.store(builder.load(accumulator), get_vector_pointer(out, i, v), align=4)

    def resolve_types(_typing: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
        return types.void(left, right, out, types.intp, types.intp), emit

    return intrinsic(resolve_types)


_multiply_tile_4, _multiply_tile_2, _multiply_tile_1 = map(_make_tile_multiplier, (4, 2, 1))


@kernel
def multiply_matrices(left: Float32Array, right: Float32Array, out: Float32Array) -> None:
    """Write `left[:n] @ right[:, :width]` to `out` (n, width).

    All three are C-contiguous, and `width` is a multiple of `LANES`. A row of `out` depends only
    on the same row of `left`, not on its index or on n.
    """
    row_count, width = out.shape
    column = 0
    while column < width:
        vector_count = min(_MAX_TILE_VECTORS, (width - column) // LANES)
        vector_count -= vector_count == 3
        for row in range(0, row_count, _TILE_ROWS):
            if vector_count == 4:
                _multiply_tile_4(left, right, out, row, column)
            elif vector_count == 2:
                _multiply_tile_2(left, right, out, row, column)
            else:
                _multiply_tile_1(left, right, out, row, column)
        column += vector_count * LANES
