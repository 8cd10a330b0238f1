"""Processor instructions for use in kernels. Each function returns its signature and what generates its code."""

from typing import Any

from llvmlite import ir

from onthefly.kernels.kernel import instruction


@instruction
def load_eight(typing: Any, array: Any, at: Any) -> Any:
    """`load_eight(array, at)` is the eight bytes from `array[at]` as one little-endian integer, at any alignment."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, ir.IntType(64)), align=1)

    return types.uint64(array, types.int64), generate


@instruction
def matches(typing: Any, text: Any, at: Any, byte: Any) -> Any:
    """`matches(text, at, byte)` has bit `i` set if `text[at + i] == byte`. It reads 64 bytes."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, places = ir.VectorType(ir.IntType(8), 64), ir.VectorType(ir.IntType(32), 64)
        loaded = builder.load(_address(context, builder, signature, arguments, vector), align=1)
        first = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        everywhere = builder.shuffle_vector(first, first, places([0] * 64))
        return builder.bitcast(builder.icmp_unsigned("==", loaded, everywhere), ir.IntType(64))

    return types.uint64(text, types.int64, types.uint8), generate


@instruction
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """`prefetch(array, at)` starts to bring `array[at]` into the cache. A place beyond the array does no harm."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, number = _address(context, builder, signature, arguments, ir.IntType(8)), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        for_reading, into_every_cache, as_data = number(0), number(3), number(1)
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape)
        builder.call(function, [address, for_reading, into_every_cache, as_data])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


@instruction
def trailing_zeros(typing: Any, number: Any) -> Any:
    """`trailing_zeros(number)` is the place of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return number(number), generate


@instruction
def ones(typing: Any, number: Any) -> Any:
    """`ones(number)` is how many of its bits are set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return number(number), generate


def _address(context: Any, builder: Any, signature: Any, arguments: Any, of: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), of.as_pointer())
