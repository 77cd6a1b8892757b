"""What numba does not offer for memory: fences, prefetching, and arrays that start on a cache line."""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from netreeve.model.kernel import Array

LINE, PAGE = 64, 4096


def aligned_zeros(count: int, dtype: np.dtype[Any]) -> Array:
    raw = np.zeros(count * dtype.itemsize + LINE, np.uint8)
    start = -raw.ctypes.data % LINE
    return raw[start : start + count * dtype.itemsize].view(dtype)


def claim(*tables: Array) -> None:
    """Touch each page now, so that the first flood does not wait for page faults."""
    for table in tables:
        table.reshape(-1).view(np.uint8)[::PAGE] |= 0


def _row(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """A byte pointer to a row, from an array and an index."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kinds[0].dtype)))
    offset = builder.mul(context.cast(builder, values[1], kinds[1], types.intp), size)
    return builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])


def _fence(_typing: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit


def _prefetch(_typing: Any, array: Any, index: Any, offset: Any) -> Any:
    """Start to fetch the line at `offset` bytes into a row. It never faults."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            call, [builder.gep(_row(context, builder, signature.args, values), [values[2]]), word(1), word(3), word(1)]
        )
        return context.get_dummy_value()

    return types.void(array, index, types.intp), emit


def big_endian(bits: int) -> Any:
    """A function that loads an unsigned integer from a byte array. The index is not checked."""

    def load(_typing: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = builder.bitcast(_row(context, builder, signature.args, values), ir.IntType(bits).as_pointer())
            value = builder.load(pointer, align=1)
            return builder.zext(builder.bswap(value) if sys.byteorder == "little" else value, ir.IntType(64))

        return types.int64(array, index), emit

    return intrinsic(load)


fence, prefetch = intrinsic(_fence), intrinsic(_prefetch)
