"""Numba types for vectors of floats, so that kernels are vectorised by construction.

LLVM splits a vector over as many AVX-512, AVX2 or NEON registers as it takes. Arithmetic operators
accept vectors and scalars alike.
"""
# ruff: noqa: ANN001, ANN002, ANN201, ANN202
# (numba calls these with its own type objects, not with the values that kernels pass.)

import operator

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# Floats in one vector register. Kernels size their vectors by it, so that they don't spill.
REGISTER_LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
_FLOAT, _INT, _SHORT = ir.FloatType(), ir.IntType(32), ir.IntType(16)


class VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(name=f"float32x{lanes}")
        self.lanes = lanes

    def get_llvm_type(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.lanes)

    def make_int_constant(self, value: int) -> ir.Constant:
        return self.get_llvm_type(_INT)([value] * self.lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector) -> None:
        super().__init__(manager, vector, vector.get_llvm_type(_FLOAT))


def _find_vector_type(*numba_types):
    return next(
        (value_type for value_type in numba_types if isinstance(value_type, VectorType)), None
    )


def _broadcast_arguments(context, builder, signature, values):
    """Yield the arguments as vectors of the result's width, with scalars broadcast."""
    vector = signature.return_type
    for value, value_type in zip(values, signature.args, strict=True):
        if value_type != vector:
            scalar = context.cast(builder, value, value_type, types.float32)
            first = builder.insert_element(
                vector.get_llvm_type(_FLOAT)(ir.Undefined), scalar, _INT(0)
            )
            value = builder.shuffle_vector(first, first, vector.make_int_constant(0))
        yield value


def _get_element_pointer(context, builder, signature, values, pointee):
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    index = [context.cast(builder, part, value_type, types.intp) for part, value_type in parts]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, pointee.as_pointer())


def define_vector_intrinsics(lanes: int):
    """Return the `load` and `splat` intrinsics for vectors of `lanes` floats."""
    vector = VectorType(lanes)

    @intrinsic
    def load(_, array, index):
        """Load consecutive elements at the tuple `index`. An int16 array holds bfloat16 bits."""

        def generate_code(context, builder, signature, values):
            element = _FLOAT if array.dtype == types.float32 else _SHORT
            address = _get_element_pointer(
                context, builder, signature, values, vector.get_llvm_type(element)
            )
            data = builder.load(address, align=array.dtype.bitwidth // 8)
            if element == _SHORT:
                data = builder.shl(
                    builder.zext(data, vector.get_llvm_type(_INT)), vector.make_int_constant(16)
                )
            return builder.bitcast(data, vector.get_llvm_type(_FLOAT))

        return vector(array, index), generate_code

    @intrinsic
    def splat(_, scalar):
        """Broadcast `scalar` to every lane."""
        return vector(scalar), lambda *arguments: next(_broadcast_arguments(*arguments))

    return load, splat


@intrinsic
def load_scalar(_, array, index):
    """Load one float32 at the tuple `index`, without numba's check for negative indices."""

    def generate_code(context, builder, signature, values):
        return builder.load(_get_element_pointer(context, builder, signature, values, _FLOAT))

    return types.float32(array, index), generate_code


@intrinsic
def transpose_block(_, source, source_index, target, target_index):
    """Transpose an 8×8 float32 block in the last two axes, from `source` to `target`."""
    vector = ir.VectorType(_FLOAT, 8)

    def get_row_pointers(context, builder, argument_types, values):
        signature = types.void(*argument_types)
        first = _get_element_pointer(context, builder, signature, values, _FLOAT)
        array = context.make_array(argument_types[0])(context, builder, values[0])
        stride = cgutils.unpack_tuple(builder, array.shape)[-1]
        rows = (builder.gep(first, [builder.mul(stride, stride.type(i))]) for i in range(8))
        return [builder.bitcast(row, vector.as_pointer()) for row in rows]

    def generate_code(context, builder, signature, values):
        sources = get_row_pointers(context, builder, signature.args[:2], values[:2])
        rows = [builder.load(pointer, align=4) for pointer in sources]
        for bit in (1, 2, 4):  # Swap this bit of the row index with that of the column index.
            low = ir.VectorType(_INT, 8)([8 + j - bit if j & bit else j for j in range(8)])
            high = ir.VectorType(_INT, 8)([8 + j if j & bit else j + bit for j in range(8)])
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in range(8)
            ]
        targets = get_row_pointers(context, builder, signature.args[2:], values[2:])
        for row, pointer in zip(rows, targets, strict=True):
            builder.store(row, pointer, align=4)

    return types.void(source, source_index, target, target_index), generate_code


@intrinsic
def store(_, array, index, vector):
    """Store `vector` at the tuple `index`. For an int16 array, round it to bfloat16."""

    def generate_code(context, builder, signature, values):
        data = values[2]
        if array.dtype != types.float32:
            rounded = builder.add(
                builder.bitcast(data, vector.get_llvm_type(_INT)), vector.make_int_constant(0x8000)
            )
            data = builder.trunc(
                builder.lshr(rounded, vector.make_int_constant(16)), vector.get_llvm_type(_SHORT)
            )
        address = _get_element_pointer(context, builder, signature, values, data.type)
        builder.store(data, address, align=array.dtype.bitwidth // 8)

    return types.void(array, index, vector), generate_code


@intrinsic
def select_if_less(_, left, right, then, otherwise):
    """Return `then if left < right else otherwise` per lane. Comparisons with NaN are false."""

    def generate_code(context, builder, signature, values):
        a, b, if_true, if_false = _broadcast_arguments(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", a, b), if_true, if_false)

    return _find_vector_type(left, right)(left, right, then, otherwise), generate_code


@intrinsic
def shift_into_exponent(_, vector):
    """Move each lane's nine lowest bits into the sign and exponent of a float."""

    def generate_code(context, builder, signature, values):
        bits = builder.shl(
            builder.bitcast(values[0], vector.get_llvm_type(_INT)), vector.make_int_constant(23)
        )
        return builder.bitcast(bits, vector.get_llvm_type(_FLOAT))

    return vector(vector), generate_code


@intrinsic
def reduce_lanes(_, vector, lanes):
    """Sum the halves of `vector` down to `lanes`, a literal. One lane is returned as a float."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    lane_count = lanes.literal_value

    def generate_code(context, builder, signature, values):
        data, width = values[0], vector.lanes
        while (width := width // 2) >= lane_count:
            mask = ir.VectorType(_INT, width)
            halves = (mask(list(range(first, first + width))) for first in (0, width))
            data = builder.fadd(*[builder.shuffle_vector(data, data, half) for half in halves])
        return builder.extract_element(data, _INT(0)) if lane_count == 1 else data

    return (types.float32 if lane_count == 1 else VectorType(lane_count))(
        vector, lanes
    ), generate_code


@intrinsic
def tile_vector(_, vector, lanes):
    """Concatenate copies of `vector` up to `lanes`, a literal."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    wide = VectorType(lanes.literal_value)

    def generate_code(context, builder, signature, values):
        mask = wide.get_llvm_type(_INT)([lane % vector.lanes for lane in range(wide.lanes)])
        return builder.shuffle_vector(values[0], values[0], mask)

    return wide(vector, lanes), generate_code


@intrinsic
def accumulate(_, array, index, vector):
    """Add `vector` to consecutive float32 elements at the tuple `index`."""

    def generate_code(context, builder, signature, values):
        address = _get_element_pointer(
            context, builder, signature, values, vector.get_llvm_type(_FLOAT)
        )
        total = builder.fadd(builder.load(address, align=4), values[2], flags=["contract"])
        builder.store(total, address, align=4)

    return types.void(array, index, vector), generate_code


@intrinsic
def prefetch(_, array, index, lanes):
    """Prefetch `lanes` elements, a literal count, at `index`, which may be out of bounds."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None

    def generate_code(context, builder, signature, values):
        address = _get_element_pointer(context, builder, signature, values, ir.IntType(8))
        value_type = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        request = cgutils.get_or_insert_function(builder.module, value_type, "llvm.prefetch.p0")
        for offset in range(0, lanes.literal_value * array.dtype.bitwidth // 8, 64):
            # For reading, into the second-level cache, as data.
            builder.call(request, [builder.gep(address, [_INT(offset)]), _INT(0), _INT(2), _INT(1)])

    return types.void(array, index, lanes), generate_code


def _define_arithmetic(instruction: str, *operators) -> None:
    @intrinsic
    def apply_instruction(_, left, right):
        def generate_code(context, builder, signature, values):
            # "contract" allows fused multiply-adds, and no reordering that would lose NaN.
            operands = _broadcast_arguments(context, builder, signature, values)
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return _find_vector_type(left, right)(left, right), generate_code

    def select_overload(left, right):
        return (
            (lambda left, right: apply_instruction(left, right))
            if _find_vector_type(left, right)
            else None
        )

    for function in operators:
        overload(function)(select_overload)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv, operator.itruediv)
