"""Lanes on a CPU: a Numba type that is an LLVM vector.

Left to itself, LLVM vectorises a loop only when it can prove that no arrays overlap, and never packs survivors or
transposes rows. With an explicit type every loop is vector code and has no scalar remainder, so a result has the
same bits whichever lane it falls in.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

from flesim.stream.kernels import lanes
from flesim.stream.kernels.compile import compiled_as

_FEATURES = (get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES).split(",")
WIDTH = 16 if "+avx512f" in _FEATURES and not numba.config.CPU_NAME else 8

I1, I8, I32, I64 = map(ir.IntType, (1, 8, 32, 64))


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


REALS, INDICES, MASKS = Lanes(types.float32), Lanes(types.int32), Lanes(types.boolean)
_ELEMENTS = {types.float32: ir.FloatType(), types.int32: I32, types.boolean: I1}


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes_type: Lanes) -> None:
        super().__init__(manager, lanes_type, ir.VectorType(_ELEMENTS[lanes_type.dtype], WIDTH))


class Call:
    """One call being lowered: its arguments, and ways to turn them into vectors and addresses."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.types, self.values = context, builder, signature.args, values
        self.result = signature.return_type

    def scalar(self, position: int, dtype: Any = types.int64) -> Any:
        return self.context.cast(self.builder, self.values[position], self.types[position], dtype)

    def vector(self, position: int, dtype: Any) -> Any:
        is_lanes = isinstance(self.types[position], Lanes)
        return self.values[position] if is_lanes else self.splat(self.scalar(position, dtype))

    def splat(self, scalar: Any) -> Any:
        one = self.builder.insert_element(ir.VectorType(scalar.type, WIDTH)(ir.Undefined), scalar, I32(0))
        return self.shuffle(one, one, [0] * WIDTH)

    def shuffle(self, a: Any, b: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, WIDTH)(order))

    def llvm(self, name: str, returns: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def address(self, index: Any, used: Any = None) -> Any:
        """Of the first argument's element or row. With bounds checks on, the `used` ones from there must exist."""
        array = self.context.make_array(self.types[0])(self.context, self.builder, self.values[0])
        if self.context.enable_boundscheck:
            length = self.builder.extract_value(array.shape, 0)
            used = I64(1) if used is None else used
            with self.builder.if_then(self.builder.icmp_signed(">", used, I64(0))):
                for end in (index, self.builder.add(index, self.builder.sub(used, I64(1)))):
                    cgutils.do_boundscheck(self.context, self.builder, end, length)
        return self.builder.gep(array.data, [self.builder.mul(index, I64(lanes.ROW if self.types[0].ndim > 1 else 1))])

    def window(self, start: int) -> tuple[Any, Any]:
        """The address and the mask for the arguments (start, stop) at that position."""
        builder, first = self.builder, self.scalar(start)
        used = self.llvm("llvm.smin.i64", I64, builder.sub(self.scalar(start + 1), first), I64(WIDTH))
        return self.address(first, used), self.leading(used)

    def leading(self, used: Any) -> Any:
        return self.builder.icmp_signed("<", _IOTA, self.splat(self.builder.trunc(used, I32)))

    def count(self, mask: Any) -> Any:
        return self.llvm("llvm.ctpop.i64", I64, self.builder.zext(self.builder.bitcast(mask, ir.IntType(WIDTH)), I64))

    def lane(self, position: int, lane: int) -> Any:
        return self.builder.sext(self.builder.extract_element(self.values[position], I32(lane)), I64)

    def transpose(self, square: list[Any]) -> list[Any]:
        """log₂(WIDTH) rounds of the perfect shuffle."""
        half = WIDTH // 2
        orders = [[first + lane // 2 + WIDTH * (lane % 2) for lane in range(WIDTH)] for first in (0, half)]
        for _ in range(WIDTH.bit_length() - 1):
            square = [self.shuffle(square[row], square[row + half], order) for row in range(half) for order in orders]
        return square


_IOTA = ir.VectorType(I32, WIDTH)(list(range(WIDTH)))
Lowering = Callable[[Call], Any]


def primitive(function: Any, result: Callable[..., Any], *signatures: tuple[Any, ...]) -> Callable[[Lowering], None]:
    """Gives `function` a meaning in CPU kernels. `result` maps the arguments' types to its own, or to None."""

    def register(lowering: Lowering) -> None:
        type_callable(function)(lambda context: (lambda *_: None) if _on_card(context) else result)
        for signature in signatures or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *signature)(lambda *call: _or_nothing(call[0], lowering(Call(*call))))

    return register


def _on_card(context: Any) -> bool:
    return "cuda" in type(context).__module__


def _or_nothing(context: Any, value: Any) -> Any:
    return context.get_dummy_value() if value is None else value


def _common(*operands: Any) -> Lanes | None:
    """The lanes type among the operands, if the others are the same or scalars that fit in it."""
    found = {operand for operand in operands if isinstance(operand, Lanes)}
    if len(found) != 1:
        return None
    (common,) = found
    scalars = {REALS: types.Number, INDICES: types.Integer, MASKS: types.Boolean}[common]
    return common if all(operand == common or isinstance(operand, scalars) for operand in operands) else None


def _name(vector: Any) -> str:
    return f"v{WIDTH}{vector.element.intrinsic_name}"


_OPERANDS = [(Lanes, Lanes), *((a, b) for s in (types.Number, types.Boolean) for a, b in ((Lanes, s), (s, Lanes)))]


def _binary(name: str, for_reals: str | None, for_integers: str | None) -> None:
    def result(a: Any, b: Any) -> Lanes | None:
        common = _common(a, b)
        return common if (for_reals if common == REALS else for_integers) else None

    def lowering(call: Call) -> Any:
        operands = [call.vector(position, call.result.dtype) for position in (0, 1)]
        if call.result == REALS:
            return getattr(call.builder, str(for_reals))(*operands, flags=["contract"])
        return getattr(call.builder, str(for_integers))(*operands)

    for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
        primitive(function, result, *_OPERANDS)(lowering)


def _comparison(function: Any, symbol: str) -> None:
    @primitive(function, lambda a, b: _common(a, b) and MASKS, *_OPERANDS)
    def _(call: Call) -> Any:
        common = _common(*call.types)
        assert common is not None
        ordered = call.builder.fcmp_unordered if symbol == "!=" else call.builder.fcmp_ordered
        compare = ordered if common == REALS else call.builder.icmp_signed
        return compare(symbol, call.vector(0, common.dtype), call.vector(1, common.dtype))


for _operator in (
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", None),
    ("and", None, "and_"),
    ("or", None, "or_"),
    ("xor", None, "xor"),
    ("lshift", None, "shl"),
    ("rshift", None, "ashr"),
):
    _binary(*_operator)
for _function, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _comparison(getattr(operator, _function), _symbol)


def _only(expected: Lanes) -> Callable[[Any], Lanes | None]:
    return lambda value: expected if value == expected else None


@primitive(operator.neg, _only(REALS), (Lanes,))
def _negate(call: Call) -> Any:
    return call.builder.fneg(call.values[0])


@primitive(lanes.unless, _only(MASKS), (Lanes,))
def _unless(call: Call) -> Any:
    return call.builder.xor(call.values[0], call.splat(I1(1)))


for _function, _symbol in ((abs, "fabs"), (lanes.sqrt, "sqrt")):  # type: ignore[assignment]
    primitive(_function, _only(REALS), (Lanes,))(
        lambda call, name=_symbol: call.llvm(f"llvm.{name}.v{WIDTH}f32", call.values[0].type, call.values[0])  # type: ignore[misc]
    )


def _lanes_of(scalar: Any) -> Lanes:
    return REALS if isinstance(scalar, types.Float) else MASKS if isinstance(scalar, types.Boolean) else INDICES


@primitive(
    lanes.where,
    lambda mask, yes, no: (_common(yes, no) or _lanes_of(yes)) if mask == MASKS else None,
    (Lanes, types.Any, types.Any),
)
def _where(call: Call) -> Any:
    return call.builder.select(call.values[0], *(call.vector(position, call.result.dtype) for position in (1, 2)))


@primitive(lanes.width, lambda: types.int64)
def _width(call: Call) -> Any:
    return I64(WIDTH)


@primitive(lanes.indices, lambda start: INDICES)
def _indices(call: Call) -> Any:
    return call.builder.add(call.vector(0, types.int32), _IOTA)


@primitive(lanes.spread, lambda value: value if isinstance(value, Lanes) else _lanes_of(value))
def _spread(call: Call) -> Any:
    return call.vector(0, call.result.dtype)


def _elements(array: Any) -> Lanes | None:
    fits = array.layout == "C" and array.ndim == 1 and array.dtype in (types.float32, types.int32)
    return Lanes(array.dtype) if fits else None


@primitive(lanes.load, lambda array, start, stop: _elements(array))
def _load(call: Call) -> Any:
    vector = call.context.get_value_type(call.result)
    address, mask = call.window(1)
    return call.llvm(f"llvm.masked.load.{_name(vector)}.p0", vector, address, I32(4), mask, vector(None))


@primitive(lanes.store, lambda array, value, start, stop: _elements(array) and types.none)
def _store(call: Call) -> None:
    value, (address, mask) = call.vector(1, call.types[0].dtype), call.window(2)
    call.llvm(f"llvm.masked.store.{_name(value.type)}.p0", ir.VoidType(), value, address, I32(4), mask)


@primitive(lanes.gather, lambda array, index: _elements(array) if index == INDICES else None)
def _gather(call: Call) -> Any:
    # Loads, lane by lane: the gather instruction is microcoded on most processors, and no faster.
    vector = call.context.get_value_type(call.result)(ir.Undefined)
    for lane in range(WIDTH):
        vector = call.builder.insert_element(vector, call.builder.load(call.address(call.lane(1, lane))), I32(lane))
    return vector


@primitive(lanes.pack, lambda array, value, start, mask: _elements(array) and types.none)
def _pack(call: Call) -> None:
    value, mask = call.vector(1, call.types[0].dtype), call.values[3]
    # A whole vector is stored: compressing straight to memory is microcoded on Zen 4, and masked stores before it.
    address = call.builder.bitcast(call.address(call.scalar(2), I64(WIDTH)), value.type.as_pointer())
    call.builder.store(_compressed(call, value, mask), address, align=4)


def _compressed(call: Call, value: Any, mask: Any) -> Any:
    builder = call.builder
    if WIDTH != 8 or "+avx2" not in _FEATURES:
        name = f"llvm.experimental.vector.compress.{_name(value.type)}"
        return call.llvm(name, value.type, value, mask, value.type(ir.Undefined))
    # AVX2 cannot compress, and LLVM would go lane by lane. So each mask's permutation is looked up.
    orders = bytes(lane for bits in range(256) for lane in sorted(range(8), key=lambda lane: not bits >> lane & 1))
    table = call.context.insert_unique_const(builder.module, "lane_orders", cgutils.make_bytearray(orders))
    entries = builder.bitcast(table, ir.VectorType(I8, 8).as_pointer())
    order = builder.load(builder.gep(entries, [builder.zext(builder.bitcast(mask, I8), I64)]), align=1)
    permute = "llvm.x86.avx2.permps" if value.type == _REAL_VECTOR else "llvm.x86.avx2.permd"
    return call.llvm(permute, value.type, value, builder.zext(order, _IOTA.type))


@primitive(lanes.prefetch, lambda array, index: types.none)
def _prefetch(call: Call) -> None:
    data = call.context.make_array(call.types[0])(call.context, call.builder, call.values[0]).data
    length = lanes.ROW if call.types[0].ndim > 1 else 1
    for line in range(0, length, lanes.LINE):
        address = call.builder.gep(data, [call.builder.add(call.builder.mul(call.scalar(1), I64(length)), I64(line))])
        call.llvm("llvm.prefetch.p0", ir.VoidType(), call.builder.bitcast(address, cgutils.voidptr_t), *_READ_SOON)


_READ_SOON = (I32(0), I32(2), I32(1))
"""For reading, into the second cache, as data."""


def _row_part(call: Call, address: Any, first: int) -> Any:
    return call.builder.bitcast(call.builder.gep(address, [I64(first)]), _REAL_VECTOR.as_pointer())


_REAL_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


@primitive(lanes.load_rows, lambda rows, index: types.UniTuple(REALS, lanes.ROW))
def _load_rows(call: Call) -> Any:
    rows = [call.address(call.lane(1, lane)) for lane in range(WIDTH)]
    columns = []
    for first in range(0, lanes.ROW, WIDTH):
        parts = [call.builder.load(_row_part(call, row, first), align=4) for row in rows]
        columns += call.transpose(parts)
    return call.context.make_tuple(call.builder, call.result, columns)


@primitive(lanes.store_rows, lambda rows, values, start, stop: types.none if len(values) == lanes.ROW else None)
def _store_rows(call: Call) -> None:
    builder = call.builder
    address, mask = call.window(2)
    values = Call(call.context, builder, types.none(*call.types[1]), cgutils.unpack_tuple(builder, call.values[1]))
    columns = [values.vector(column, types.float32) for column in range(lanes.ROW)]
    parts = {first: call.transpose(columns[first : first + WIDTH]) for first in range(0, lanes.ROW, WIDTH)}
    for lane in range(WIDTH):
        with builder.if_then(builder.extract_element(mask, I32(lane)), likely=True):
            for first, rows in parts.items():
                builder.store(rows[lane], _row_part(call, address, lane * lanes.ROW + first), align=4)


@primitive(lanes.count, lambda mask: types.int64 if mask == MASKS else None)
def _count(call: Call) -> Any:
    return call.count(call.values[0])


def _reduction(function: Any, for_reals: Callable[..., Any], for_integers: Callable[..., Any]) -> None:
    @primitive(function, lambda value: value.dtype if value in (REALS, INDICES) else None)
    def _(call: Call) -> Any:
        value, combine = call.values[0], for_reals if call.types[0] == REALS else for_integers
        for level in reversed(range(WIDTH.bit_length() - 1)):
            value = combine(call.builder, value, call.shuffle(value, value, [i ^ 1 << level for i in range(WIDTH)]))
        return call.builder.extract_element(value, I32(0))


_reduction(lanes.total, ir.IRBuilder.fadd, ir.IRBuilder.add)
_reduction(
    lanes.least,
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b),
    lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b),
)


@compiled_as(lanes.reserve, target="cpu")
def _reserve(counters: Any, which: Any, amount: Any) -> Any:
    return lanes.reserve


def _for_scalars(function: Any, body: Any) -> None:
    """On any device, a formula also runs on plain scalars."""
    compiled_as(function)(lambda *kinds: None if isinstance(kinds[0], Lanes) else body)


_for_scalars(lanes.where, lanes.where)
_for_scalars(lanes.unless, lanes.unless)
_for_scalars(lanes.sqrt, lambda value: math.sqrt(value))
