"""The inner loop of a convolution, as LLVM IR: the products of 6 patches and 16 filters.

A step reads one 32-bit word of each patch: one float32, or four uint8. Without VNNI, libraries
widen every int8 product pair to 32 bits, which takes a second multiplication. Here the pairs are
summed in 16 bits and widened once per `WIDENING_INTERVAL` steps. The quantisation of the
weights, in `layers.py`, leaves those sums headroom. An overflow would wrap around.
"""

from typing import Any, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from ...data.jit import Decorator

TILE_PIXELS = 6  # with two registers each, 12 of AVX2's 16 registers hold sums
TILE_FILTERS = 16
WIDENING_INTERVAL = 16

_FLOATS = ir.VectorType(ir.FloatType(), 8)
_INTS = ir.VectorType(ir.IntType(32), 8)
_SHORTS = ir.VectorType(ir.IntType(16), 16)
_BYTES = ir.VectorType(ir.IntType(8), 32)
_CELLS = [(pixel, half) for pixel in range(TILE_PIXELS) for half in range(2)]


@cast(Decorator, extending.intrinsic)
def multiply_tile(_: Any, patches: Any, row: Any, filters: Any, sums: Any, column: Any) -> Any:
    """Write the products of 6 `patches` from `row` on and 16 `filters` to `sums[row:, column:]`.

    The arrays are contiguous, and `filters` has a row for each step. Bounds are not checked.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        arrays = [
            context.make_array(signature.args[i])(context, builder, operands[i]) for i in (0, 2, 3)
        ]
        emitter = _TileEmitter(builder, arrays, row=operands[1], column=operands[4])
        if patches.dtype == types.float32:
            emitter.emit_float32()
        else:
            emitter.emit_int8()

    return types.none(patches, types.intp, filters, sums, types.intp), emit_ir


class _TileEmitter:
    def __init__(self, builder: Any, arrays: list[Any], row: Any, column: Any) -> None:
        self._builder = builder
        patches, self._filters, sums = arrays
        self._step_count = builder.extract_value(self._filters.shape, 0)
        rows = [builder.add(row, _index(pixel)) for pixel in range(TILE_PIXELS)]
        self._patch_pointers = [self._get_row_pointer(patches, row) for row in rows]
        self._sum_pointers = [
            builder.gep(
                self._get_row_pointer(sums, rows[pixel]), [builder.add(column, _index(8 * half))]
            )
            for pixel, half in _CELLS
        ]

    def emit_float32(self) -> None:
        def add_products(total: Any, values: Any, weights: Any) -> Any:
            return self._call("llvm.fma.v8f32", _FLOATS, values, weights, total)

        totals = self._emit_steps(_index(0), self._step_count, _FLOATS, _FLOATS, add_products)
        for pointer, total in zip(self._sum_pointers, totals, strict=True):
            self._store(total, pointer)

    def emit_int8(self) -> None:
        def add_products(total: Any, values: Any, weights: Any) -> Any:
            pairs = self._call("llvm.x86.avx2.pmadd.ub.sw", _SHORTS, values, weights)
            return self._builder.add(total, pairs)

        builder, interval = self._builder, _index(WIDENING_INTERVAL)
        for pointer in self._sum_pointers:
            self._store(_INTS(None), pointer)
        with cgutils.for_range_slice(builder, _index(0), self._step_count, interval) as (start, _):
            totals = self._emit_steps(start, interval, _BYTES, _SHORTS, add_products)
            for pointer, total in zip(self._sum_pointers, totals, strict=True):
                widened = self._call("llvm.x86.avx2.pmadd.wd", _INTS, total, _SHORTS([1] * 16))
                self._store(builder.add(self._load(pointer, _INTS), widened), pointer)

    def _emit_steps(
        self, start: Any, count: Any, operand_type: Any, total_type: Any, add_products: Any
    ) -> list[Any]:
        """Return the total of each of `_CELLS` over `count` steps from `start` on."""
        builder = self._builder
        totals = [cgutils.alloca_once_value(builder, total_type(None)) for _ in _CELLS]
        with cgutils.for_range(builder, count) as loop:
            step = builder.add(start, loop.index)
            row = builder.gep(self._filters.data, [builder.mul(step, _index(TILE_FILTERS))])
            weights = [self._load(builder.gep(row, [_index(i)]), operand_type) for i in (0, 8)]
            for (pixel, half), total in zip(_CELLS, totals, strict=True):
                word = builder.load(builder.gep(self._patch_pointers[pixel], [step]))
                first = builder.insert_element(_INTS(None), word, _index(0))
                values = builder.shuffle_vector(first, first, _INTS(None))
                values = builder.bitcast(values, operand_type)
                builder.store(add_products(builder.load(total), values, weights[half]), total)
        return [builder.load(total) for total in totals]

    def _get_row_pointer(self, array: Any, row: Any) -> Any:
        """Return a pointer to the 32-bit words of `array[row]`."""
        builder = self._builder
        offset = builder.mul(row, builder.extract_value(array.strides, 0))
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        return builder.bitcast(start, _INTS.element.as_pointer())

    def _load(self, pointer: Any, vector_type: Any) -> Any:
        return self._builder.load(self._builder.bitcast(pointer, vector_type.as_pointer()), align=4)

    def _store(self, vector: Any, pointer: Any) -> None:
        self._builder.store(vector, self._builder.bitcast(pointer, vector.type.as_pointer()), 4)

    def _call(self, name: str, result_type: Any, *operands: Any) -> Any:
        signature = ir.FunctionType(result_type, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self._builder.module, signature, name)
        return self._builder.call(function, operands)


def _index(value: int) -> Any:
    return cgutils.intp_t(value)
