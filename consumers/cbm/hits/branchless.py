"""Choices without a branch, for conditions that the processor would guess wrong half of the time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from flesim.stream.kernels.compile import compiled_as, inline


def mask_of(condition: Any) -> Any:
    """All ones or all zeros. The compiler is kept from seeing that, or it would make a branch of it again."""
    return -int(condition)


def _empty_assembly(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        return builder.asm(ir.FunctionType(word, [word]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), generate


_opaque = intrinsic(_empty_assembly)


@compiled_as(mask_of)
def _mask_of(condition: Any) -> Any:
    return lambda condition: _opaque(-int(condition))


@inline
def either(mask: Any, one: Any, other: Any) -> Any:
    """Of whole numbers: the first where the mask is set."""
    return other ^ ((one ^ other) & mask)
