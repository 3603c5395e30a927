"""A SIMD vector of 16 float32 lanes for Numba. LLVM maps it to the processor's registers.

`load` and `store` take a C-contiguous float32 array and a flat index, and access 16 values.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from fvrepro._typing import Float32Array
from fvrepro.method.kernels import kernel

LANES = 16
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
intrinsic: Any = extending.intrinsic  # Its stubs count the typing context as an argument.


class _VectorType(types.Type):
    pass


_vector = _VectorType("float32x16")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOAT_VECTOR)
)


def _make_intrinsic(signature: Any, emit: Callable[..., Any]) -> Any:
    """Make a Numba function of one to three arguments from `emit(builder, *arguments)`."""
    definition = signature, lambda _context, builder, _signature, values: emit(builder, *values)
    typers = {
        1: lambda _typing, first: definition,
        2: lambda _typing, first, second: definition,
        3: lambda _typing, first, second, third: definition,
    }
    return intrinsic(typers[len(signature.args)])


def _call_llvm(
    builder: Any, name: str, return_type: Any, *values: Any, flags: tuple[str, ...] = ()
) -> Any:
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, values, fastmath=flags)


def _emit_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), FLOAT_VECTOR.as_pointer())


def _is_contiguous_float32(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, values)
        return builder.load(pointer, align=4, typ=FLOAT_VECTOR)

    return (_vector(array, types.intp), emit) if _is_contiguous_float32(array) else None


@intrinsic
def store(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_pointer(context, builder, signature, values), align=4)

    return (types.void(array, types.intp, _vector), emit) if _is_contiguous_float32(array) else None


def emit_splat(builder: Any, scalar: Any) -> Any:
    """Emit the instructions that copy `scalar` to every lane."""
    first_lane = builder.insert_element(FLOAT_VECTOR(None), scalar, ir.IntType(32)(0))
    zero_indices = ir.VectorType(ir.IntType(32), LANES)(None)
    return builder.shuffle_vector(first_lane, first_lane, zero_indices)


def _emit_absolute(builder: Any, value: Any) -> Any:
    return _call_llvm(builder, "fabs.v16f32", FLOAT_VECTOR, value)


def _emit_signed_sqrt(builder: Any, value: Any) -> Any:
    root = _call_llvm(builder, "sqrt.v16f32", FLOAT_VECTOR, _emit_absolute(builder, value))
    return _call_llvm(builder, "copysign.v16f32", FLOAT_VECTOR, root, value)


def _emit_reduce_sum(builder: Any, value: Any) -> Any:
    zero = ir.FloatType()(0)
    name = "vector.reduce.fadd.v16f32"
    return _call_llvm(builder, name, zero.type, zero, value, flags=("reassoc",))


def _emit_reduce_max(builder: Any, value: Any) -> Any:
    """The result is undefined if a lane is NaN."""
    return _call_llvm(builder, "vector.reduce.fmax.v16f32", ir.FloatType(), value, flags=("nnan",))


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    """A NaN in `right` is ignored."""
    return builder.select(builder.fcmp_ordered(">", right, left), right, left)


def _emit_mask_greater_equal(builder: Any, left: Any, right: Any) -> Any:
    """Bit i of the result is set if `left[i] >= right[i]`."""
    bits = builder.bitcast(builder.fcmp_ordered(">=", left, right), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


def _emit_keep_if_greater_equal(builder: Any, value: Any, left: Any, right: Any) -> Any:
    """Lane i of the result is `value[i]` if `left[i] >= right[i]`, and zero otherwise."""
    return builder.select(builder.fcmp_ordered(">=", left, right), value, FLOAT_VECTOR(None))


splat = _make_intrinsic(_vector(types.float32), emit_splat)
absolute = _make_intrinsic(_vector(_vector), _emit_absolute)
signed_sqrt = _make_intrinsic(_vector(_vector), _emit_signed_sqrt)
reduce_sum = _make_intrinsic(types.float32(_vector), _emit_reduce_sum)
reduce_max = _make_intrinsic(types.float32(_vector), _emit_reduce_max)
maximum = _make_intrinsic(_vector(_vector, _vector), _emit_maximum)
mask_greater_equal = _make_intrinsic(types.int64(_vector, _vector), _emit_mask_greater_equal)
keep_if_greater_equal = _make_intrinsic(
    _vector(_vector, _vector, _vector), _emit_keep_if_greater_equal
)
count_trailing_zeros = _make_intrinsic(
    types.int64(types.int64), lambda builder, mask: builder.cttz(mask, ir.IntType(1)(0))
)
count_set_bits = _make_intrinsic(
    types.int64(types.int64), lambda builder, mask: builder.ctpop(mask)
)


def _overload_arithmetic(function: Any, instruction: str) -> None:
    """Define an operator on vectors. LLVM may contract it into a fused multiply-add."""
    apply = _make_intrinsic(
        _vector(_vector, _vector),
        lambda builder, x, y: getattr(builder, instruction)(x, y, flags=("contract",)),
    )
    overload(function)(lambda x, y: (lambda x, y: apply(x, y)) if x == y == _vector else None)


_overload_arithmetic(operator.add, "fadd")
_overload_arithmetic(operator.sub, "fsub")
_overload_arithmetic(operator.mul, "fmul")


@kernel
def round_up_to_lanes(size: int) -> int:
    """Return the smallest multiple of `LANES` that is at least `size`."""
    return -(-size // LANES) * LANES


@kernel
def allocate_aligned(size: int) -> Float32Array:
    """Return `size` uninitialised floats, aligned to a cache line.

    The buffer extends `LANES` values past the end, so a `load` or `store` may overrun it.
    """
    buffer = np.empty(size + 2 * LANES, np.float32)
    start = -(np.intp(buffer.ctypes.data) // 4) % LANES
    return buffer[start : start + size]
