"""A 64-byte SIMD vector type for Numba kernels.

LLVM's auto-vectorizer does not keep a block of a matrix product in registers, so the kernels state
their vectors explicitly. LLVM maps one vector to one AVX-512, two AVX2 or four NEON registers.
Vectors support +, -, * and /. Indices refer to the flattened array, and are not bounds-checked.

Numba's cache does not track this file: after changing it, delete `__pycache__/kernels.*`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, overload, register_model

VECTOR_BYTES = 64

_FLAGS = ("contract",)  # a * b + c becomes one fused multiply-add
_LOG_TERM_COUNTS = {32: 4, 64: 10}  # by bit width: the series is then exact to rounding

_intrinsic: Callable[[Callable], Any] = intrinsic  # callers omit the first parameter


class _Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lane_count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lane_count))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of `array.flat[index]`, for the arguments `(array, index, ...)`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _splat(builder: Any, vector_type: Any, scalar: Any) -> Any:
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), vector_type.count), None)
    vector = builder.insert_element(ir.Constant(vector_type, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, zeros)


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at `array.flat[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type = context.get_value_type(signature.return_type).as_pointer()
        pointer = builder.bitcast(
            _get_pointer(context, builder, signature, arguments), pointer_type
        )
        return builder.load(pointer, align=1)

    return _Vector(array.dtype)(array, types.intp), generate


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array`, starting at `array.flat[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), 1)

    return types.void(array, types.intp, _Vector(array.dtype)), generate


@_intrinsic
def broadcast(_: Any, array: Any, index: Any) -> Any:
    """Return a vector with `array.flat[index]` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = builder.load(_get_pointer(context, builder, signature, arguments))
        return _splat(builder, context.get_value_type(signature.return_type), scalar)

    return _Vector(array.dtype)(array, types.intp), generate


@_intrinsic
def fill(_: Any, array: Any, value: Any) -> Any:
    """Return a vector of the dtype of `array` with `value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _splat(builder, context.get_value_type(signature.return_type), arguments[1])

    return _Vector(array.dtype)(array, array.dtype), generate


@_intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """Return the larger of `first` and `second` in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return first(first, first), generate


@_intrinsic
def log(_: Any, vector: Any) -> Any:
    """Return the natural logarithm of each lane of `vector`; that of 0 is finite.

    With x = m·2^e, √½ ≤ m < √2 and s = (m − 1) / (m + 1), log x = e·log 2 + 2(s + s³/3 + ...).
    """
    bit_count = vector.dtype.bitwidth
    dtype = np.dtype(f"float{bit_count}")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = arguments[0].type
        integers = ir.VectorType(ir.IntType(bit_count), floats.count)
        mantissa_bits = integers(np.finfo(dtype).nmant)
        offset = integers(int(dtype.type(0.5**0.5).view(f"int{bit_count}")))
        bits = builder.bitcast(arguments[0], integers)
        exponent = builder.ashr(builder.sub(bits, offset), mantissa_bits)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, mantissa_bits)), floats)
        s = builder.fdiv(builder.fsub(mantissa, floats(1.0)), builder.fadd(mantissa, floats(1.0)))
        square = builder.fmul(s, s)

        def multiply_add(first: Any, second: Any, addend: Any) -> Any:
            return builder.fadd(builder.fmul(first, second, flags=_FLAGS), addend, flags=_FLAGS)

        *coefficients, series = (
            floats(2 / (2 * n + 1)) for n in range(_LOG_TERM_COUNTS[bit_count])
        )
        for coefficient in reversed(coefficients):
            series = multiply_add(series, square, coefficient)
        exponent_term = builder.fmul(builder.sitofp(exponent, floats), floats(float(np.log(2))))
        return multiply_add(series, s, exponent_term)

    return vector(vector), generate


def _define_operator(function: Callable, instruction: str) -> None:
    @_intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=_FLAGS)

        return first(first, first), generate

    @overload(function)
    def select_implementation(first, second):  # type: ignore[no-untyped-def]
        if isinstance(first, _Vector) and first == second:
            return lambda first, second: apply(first, second)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
