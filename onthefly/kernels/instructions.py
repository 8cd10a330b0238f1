"""Processor instructions for use in kernels. Each function returns its signature and what generates its code."""

from typing import Any

from llvmlite import ir

from onthefly.kernels.kernel import instruction

_BYTES = ir.VectorType(ir.IntType(8), 64)


@instruction
def load_eight(typing: Any, array: Any, at: Any) -> Any:
    """`load_eight(array, at)` is the eight bytes from `array[at]` as one little-endian integer, at any alignment."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, ir.IntType(64)), align=1)

    return types.uint64(array, types.int64), generate


@instruction
def copy_sixteen(typing: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """`copy_sixteen(source, at, target, to)` copies the 16 bytes from `source[at]` to those from `target[to]`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 16)
        loaded = builder.load(_address(context, builder, signature, arguments, vector), align=1)
        builder.store(loaded, _address(context, builder, signature, arguments, vector, 2), align=1)
        return context.get_dummy_value()

    return types.void(source, types.int64, target, types.int64), generate


@instruction
def matches(typing: Any, text: Any, at: Any, byte: Any) -> Any:
    """`matches(text, at, byte)` has bit `i` set if `text[at + i] == byte`. It reads 64 bytes."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_address(context, builder, signature, arguments, _BYTES), align=1)
        return builder.bitcast(builder.icmp_unsigned("==", loaded, _repeated(builder, arguments[2])), ir.IntType(64))

    return types.uint64(text, types.int64, types.uint8), generate


@instruction
def within(typing: Any, text: Any, at: Any, low: Any, high: Any) -> Any:
    """`within(text, at, low, high)` has bit `i` set if `low <= text[at + i] <= high`. It reads 64 bytes."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_address(context, builder, signature, arguments, _BYTES), align=1)
        above = builder.sub(loaded, _repeated(builder, arguments[2]))
        width = _repeated(builder, builder.sub(arguments[3], arguments[2]))
        return builder.bitcast(builder.icmp_unsigned("<=", above, width), ir.IntType(64))

    return types.uint64(text, types.int64, types.uint8, types.uint8), generate


@instruction
def least_of_32(typing: Any, array: Any, at: Any) -> Any:
    """`least_of_32(array, at)` is `min(array[at : at + 32])`, for an array of uint32."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(32), 32)
        loaded = builder.load(_address(context, builder, signature, arguments, vector), align=4)
        shape = ir.FunctionType(vector.element, [vector])
        return builder.call(builder.module.declare_intrinsic("llvm.vector.reduce.umin.v32i32", (), shape), [loaded])

    return types.uint32(array, types.int64), generate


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
def leading_zeros(typing: Any, number: Any) -> Any:
    """`leading_zeros(number)` is how many bits lie above the highest that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return number(number), generate


@instruction
def ones(typing: Any, number: Any) -> Any:
    """`ones(number)` is how many of its bits are set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return number(number), generate


def _address(context: Any, builder: Any, signature: Any, arguments: Any, of: Any, array: int = 0) -> Any:
    """A pointer into the argument number `array`, at the place that the next argument gives."""
    data = context.make_array(signature.args[array])(context, builder, arguments[array]).data
    return builder.bitcast(builder.gep(data, [arguments[array + 1]]), of.as_pointer())


def _repeated(builder: Any, byte: Any) -> Any:
    first = builder.insert_element(_BYTES(None), byte, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)([0] * 64))
