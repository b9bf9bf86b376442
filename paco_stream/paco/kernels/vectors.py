"""Explicit float32 SIMD vectors and raw pointers for numba. LLVM maps them to AVX-512, AVX2 or NEON."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from paco_stream.values import Floats

Vector: TypeAlias = Any
Pointer: TypeAlias = Any

_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in _FEATURES else 8
REGISTERS = 2 * LANES  # AVX-512 has 32, AVX2 16, and NEON 32 of half the width
CACHE_LINE = 16  # floats

_POINTER = types.CPointer(types.float32)
_INT = ir.IntType(32)


def _aligned(allocate: Callable[..., Floats], *shape: int) -> Floats:
    size = math.prod(shape)
    raw = allocate(size + 2 * CACHE_LINE, np.float32)
    start = -(raw.ctypes.data // 4) % CACHE_LINE
    return raw[start : start + size].reshape(shape)


aligned_zeros, aligned_empty = partial(_aligned, np.zeros), partial(_aligned, np.empty)
"""float32 arrays that start on a cache line, and have a spare one after their end."""


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


def _llvm_type(width: int) -> Any:
    return ir.VectorType(ir.FloatType(), width)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, _llvm_type(vector.width))


register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType(LANES)


def _emitting(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def _shuffled(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _vector_at(builder: Any, base: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(base, [index]), kind.as_pointer())


def _load(builder: Any, base: Any, index: Any, width: int) -> Any:
    return builder.load(_vector_at(builder, base, index, _llvm_type(width)), align=4, typ=_llvm_type(width))


def _loader(width: int) -> Any:
    return intrinsic(
        lambda _, base, index: _emitting(_VectorType(width)(_POINTER, types.intp), partial(_load, width=width))
    )


def _splat(builder: Any, value: Any, width: int) -> Any:
    single = builder.insert_element(ir.Constant(_llvm_type(1), ir.Undefined), value, _INT(0))
    return _shuffled(builder, single, single, [0] * width)


def _splatter(width: int) -> Any:
    return intrinsic(lambda _, value: _emitting(_VectorType(width)(types.float32), partial(_splat, width=width)))


def _index_at(builder: Any, base: Any, index: Any) -> Any:
    return builder.zext(builder.load(_vector_at(builder, base, index, _INT), typ=_INT), ir.IntType(64))


def _gather_fours(builder: Any, base: Any, indices: Any) -> Any:
    places = [_index_at(builder, indices, _INT(n)) for n in range(LANES // 4)]
    parts = [_load(builder, base, builder.add(place, place), 4) for place in places]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffled(builder, first, second, range(2 * first.type.count)) for first, second in pairs]
    return parts[0]


def _load_fourfold(builder: Any, base: Any, index: Any) -> Any:
    few = _load(builder, base, index, LANES // 4)
    return _shuffled(builder, few, few, (lane // 4 for lane in range(LANES)))


def _registers(builder: Any) -> Any:
    memory = cgutils.alloca_once(builder, ir.ArrayType(_llvm_type(LANES), REGISTERS))
    return builder.bitcast(memory, ir.FloatType().as_pointer())


def _elementwise(name: str) -> Any:
    return intrinsic(
        lambda _, vector: _emitting(
            vector(vector), lambda builder, a: _call(builder, f"llvm.{name}.v{vector.width}f32", a.type, a)
        )
    )


def _shuffler(lanes: Iterable[int]) -> Any:
    """Picks `lanes` out of two vectors laid end to end."""
    order = list(lanes)
    return intrinsic(
        lambda _, first, second: _emitting(
            _VectorType(len(order))(first, second), lambda builder, a, b: _shuffled(builder, a, b, order)
        )
    )


def _define_arithmetic(instruction: str, *operators: Any) -> None:
    apply = intrinsic(
        lambda _, a, b: _emitting(
            a(a, b), lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))
        )
    )
    for python_operator in operators:
        overload(python_operator)(
            lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, _VectorType) and a == b else None
        )


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)

pointer = intrinsic(
    lambda _, array: (
        (
            _POINTER(array),
            lambda context, builder, _, values: context.make_array(array)(context, builder, values[0]).data,
        )
        if array.dtype == types.float32 and array.layout == "C"
        else None
    )
)
"""The start of a contiguous float32 array that the caller of the kernel owns."""

at_address = intrinsic(
    lambda _, address: _emitting(
        _POINTER(types.int64), lambda builder, address: builder.inttoptr(address, ir.FloatType().as_pointer())
    )
)
advance = intrinsic(
    lambda _, base, count: _emitting(
        _POINTER(_POINTER, types.intp), lambda builder, base, count: builder.gep(base, [count])
    )
)

registers = intrinsic(lambda _: _emitting(_POINTER(), _registers))
"""Room for REGISTERS vectors, which stay in registers if every index into it is known when compiling."""

load, load_eight, load_four = _loader(LANES), _loader(8), _loader(4)
load_fourfold = intrinsic(lambda _, base, index: _emitting(_VECTOR(_POINTER, types.intp), _load_fourfold))
"""LANES / 4 floats, each four times over."""
lane_numbers = intrinsic(
    lambda _: _emitting(_VECTOR(), lambda builder: ir.Constant(_llvm_type(LANES), list(range(LANES))))
)
splat, splat_eight = _splatter(LANES), _splatter(8)
store = intrinsic(
    lambda _, base, index, vector: _emitting(
        types.void(_POINTER, types.intp, vector),
        lambda builder, base, index, value: builder.store(value, _vector_at(builder, base, index, value.type), align=4),
    )
)
prefetch = intrinsic(
    lambda _, base, index: _emitting(
        types.void(_POINTER, types.intp),
        lambda builder, base, index: _call(
            builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(base, [index]), _INT(0), _INT(2), _INT(1)
        ),
    )
)

as_indices = intrinsic(
    lambda _, vector: _emitting(
        _VECTOR(_VECTOR), lambda builder, a: builder.bitcast(builder.fptosi(a, ir.VectorType(_INT, LANES)), a.type)
    )
)
"""Whole numbers as the bits of integers, to be stored for `index_at` and `gather_fours`."""
index_at = intrinsic(lambda _, base, index: _emitting(types.int64(_POINTER, types.intp), _index_at))
gather_fours = intrinsic(lambda _, base, indices: _emitting(_VECTOR(_POINTER, _POINTER), _gather_fours))
"""Two pairs of floats from each of LANES / 4 indices, which count pairs."""

interleave = _shuffler(lane + side for lane in range(LANES) for side in (0, LANES))
first_pairs, second_pairs = (
    _shuffler(four + pair + lane for four in range(0, LANES, 4) for lane in (0, 1, LANES, LANES + 1)) for pair in (0, 2)
)
"""That pair out of every four lanes of two vectors, by turns."""

sqrt, floor = _elementwise("sqrt"), _elementwise("floor")
lane_sum = intrinsic(
    lambda _, vector: _emitting(
        types.float32(vector),
        lambda builder, a: _call(
            builder,
            f"llvm.vector.reduce.fadd.v{vector.width}f32",
            ir.FloatType(),
            ir.FloatType()(0),
            a,
            fastmath=("fast",),
        ),
    )
)
where_less = intrinsic(
    lambda _, a, b, chosen, otherwise: _emitting(
        a(a, b, chosen, otherwise),
        lambda builder, a, b, chosen, otherwise: builder.select(builder.fcmp_ordered("<", a, b), chosen, otherwise),
    )
)
"""`chosen` where a < b, and `otherwise` elsewhere, NaN included."""
