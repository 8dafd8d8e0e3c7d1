"""Sixteen float32 values that numba kernels treat as one number.

LLVM will not vectorise a particle loop by itself, because particles read and write the grid at
scattered places. These few operations say it outright. They are plain LLVM vectors, with no
instruction of any one processor, so they compile to AVX-512, AVX2 or NEON alike.

Nothing here checks bounds. Numba's cache does not notice edits to this file: clear it by hand.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
ROW = 4

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, WIDTH)
_ROW_VECTOR = ir.VectorType(_FLOAT, ROW)
_FUSE = ("contract",)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT, len(picks)), list(picks))
    return builder.shuffle_vector(first, second, mask)


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments as vectors, with each plain number repeated in every lane."""

    def spread(value: Any, kind: Any) -> Any:
        number = context.cast(builder, value, kind, types.float32)
        first = builder.insert_element(ir.Constant(_VECTOR, None), number, _INT(0))
        return _shuffle(builder, first, first, [0] * WIDTH)

    pairs = zip(values, signature.args, strict=True)
    return [value if kind == _LANES else spread(value, kind) for value, kind in pairs]


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, to: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), to.as_pointer())


def _llvm(name: str) -> Callable[..., Any]:
    def call(builder: Any, *vectors: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
        return builder.call(function, vectors)

    return call


def _unary(emit: Callable[..., Any]) -> Any:
    def typer(_: Any, x: Any) -> Any:
        return _LANES(x), lambda c, b, s, values: emit(b, *_vectors(c, b, s, values))

    return intrinsic(typer)


def _binary(emit: Callable[..., Any]) -> Any:
    def typer(_: Any, x: Any, y: Any) -> Any:
        return _LANES(x, y), lambda c, b, s, values: emit(b, *_vectors(c, b, s, values))

    return intrinsic(typer)


def _define_operator(python_operator: Any, instruction: str) -> None:
    apply = _binary(lambda b, x, y: getattr(b, instruction)(x, y, flags=_FUSE))

    def choose(x, y):  # type: ignore[no-untyped-def]  # numba matches it to the lambda
        return (lambda x, y: apply(x, y)) if _LANES in (x, y) else None

    overload(python_operator)(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _sum_from_right(builder: Any, x: Any) -> Any:
    zero = ir.Constant(_VECTOR, None)
    for shift in (1, 2, 4, 8):
        x = builder.fadd(x, _shuffle(builder, x, zero, range(shift, shift + WIDTH)))
    return x


spread = _unary(lambda _, x: x)
sqrt = _unary(_llvm("sqrt"))
floor = _unary(_llvm("floor"))
first = _unary(lambda b, x: _shuffle(b, x, x, [0] * WIDTH))
sum_from_right = _unary(_sum_from_right)
# Both return the second argument for a NaN, so a clamped index is always in range.
minimum = _binary(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
maximum = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


def _load(_: Any, array: Any, start: Any) -> Any:
    """`array[start : start + WIDTH]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(
            _pointer(context, builder, array, values[0], values[1], _VECTOR), align=4
        )

    return _LANES(array, types.intp), emit


def _store(_: Any, array: Any, start: Any, x: Any) -> Any:
    """`array[start : start + WIDTH] = x`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(
            values[2], _pointer(context, builder, array, values[0], values[1], _VECTOR), align=4
        )

    return types.void(array, types.intp, _LANES), emit


def _indices(builder: Any, cells: Any) -> list[Any]:
    """Each lane as an integer. A trip through memory is faster than 16 extractions."""
    whole = builder.fptosi(cells, ir.VectorType(_INT, WIDTH))
    slot = cgutils.alloca_once(builder, whole.type)
    builder.store(whole, slot)
    lanes = builder.bitcast(slot, _INT.as_pointer())
    loads = (builder.gep(lanes, [_INT(lane)]) for lane in range(WIDTH))
    return [builder.zext(builder.load_atomic(at, "monotonic", 4), ir.IntType(64)) for at in loads]


def _transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose each 4 x 4 block of four vectors."""

    def mix(x: Any, y: Any, picks: tuple[int, ...]) -> Any:
        return _shuffle(builder, x, y, [at + pick for at in range(0, WIDTH, ROW) for pick in picks])

    a, b, c, d = vectors
    halves = (0, WIDTH, 1, WIDTH + 1), (2, WIDTH + 2, 3, WIDTH + 3)
    pairs = (0, 1, WIDTH, WIDTH + 1), (2, 3, WIDTH + 2, WIDTH + 3)
    return [mix(mix(a, b, half), mix(c, d, half), pair) for half in halves for pair in pairs]


def _gather(_: Any, array: Any, cells: Any) -> Any:
    """`array[cells]`, `array[cells + 1]` and `array[cells + 2]`. It reads one value further."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def join(x: Any, y: Any) -> Any:
            return _shuffle(builder, x, y, range(2 * x.type.count))

        rows = [
            builder.load(_pointer(context, builder, array, values[0], at, _ROW_VECTOR), align=4)
            for at in _indices(builder, values[1])
        ]
        blocks = [join(join(*rows[k:8:ROW]), join(*rows[8 + k :: ROW])) for k in range(ROW)]
        return context.make_tuple(builder, signature.return_type, _transpose(builder, blocks)[:3])

    return types.UniTuple(_LANES, 3)(array, _LANES), emit


def _add_to_rows(_: Any, rows: Any, cells: Any, x: Any, y: Any, z: Any) -> Any:
    """`rows[cell, :3] += x, y, z` for each lane in turn. `rows` is (cells, ROW)."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        blocks = _transpose(builder, [*values[2:], ir.Constant(_VECTOR, None)])
        for lane, cell in enumerate(_indices(builder, builder.fmul(values[1], _VECTOR(ROW)))):
            block, start = blocks[lane % ROW], lane - lane % ROW
            row = _shuffle(builder, block, block, range(start, start + ROW))
            at = _pointer(context, builder, rows, values[0], cell, _ROW_VECTOR)
            builder.store(builder.fadd(builder.load(at, align=4), row), at, align=4)

    return types.void(rows, _LANES, _LANES, _LANES, _LANES), emit


def _load_column(_: Any, rows: Any, start: Any, column: Any) -> Any:
    """`rows[start : start + WIDTH, column]`, for a constant `column`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        index = builder.mul(values[1], values[1].type(ROW))
        kind = ir.VectorType(_FLOAT, WIDTH * ROW)
        block = builder.load(_pointer(context, builder, rows, values[0], index, kind), align=4)
        return _shuffle(builder, block, block, range(column.literal_value, WIDTH * ROW, ROW))

    return _LANES(rows, types.intp, column), emit


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
gather: Any = intrinsic(_gather)
add_to_rows: Any = intrinsic(_add_to_rows)
load_column: Any = intrinsic(prefer_literal=True)(_load_column)
