"""A small piece of a matrix product, summed in registers."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

from spe_spark.kernels.compiling import compiled
from spe_spark.kernels.simd import LANES, ZEROS, address, emit_load, emit_splat

TILE = 8
# The sums that fit in registers. A vector takes one of AVX-512's 32, two of AVX2's 16, and four of NEON's 32.
_ROWS, _VECTORS = (
    (8, 2) if "+avx512f" in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten()) else (4, 1)
)
Window = tuple[np.ndarray, int, int]
"""A matrix within a float32 array: (array, position of its first entry, step between its rows)."""


@compiled
def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    spare = np.zeros(size + LANES, np.float32)
    skip = (-np.int64(spare.ctypes.data) % 64) // 4
    return spare[skip : skip + size]


def _tile(rows: int, vectors: int) -> Callable[[Window, Window, int, Window, bool], None]:
    """Makes left' right for a depth x `rows` and a depth x (`vectors` x `LANES`) matrix.

    The product is added to the result if `keep`. Every entry is summed in the same order, so equal vectors get
    equal products wherever they stand. Python's loops here are unrolled in the machine code.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def place(window: int, row: Any, column: int) -> tuple[Any, Any, Any, list[Any]]:
            array, first, step = cgutils.unpack_tuple(builder, args[window])
            position = builder.add(builder.add(first, builder.mul(row, step)), first.type(column))
            return context, builder, signature.args[window][0], [array, position]

        depth, keep = args[2], args[4]
        for top, edge in itertools.product(range(0, rows, _ROWS), range(0, vectors, _VECTORS)):
            cells = [*itertools.product(range(rows)[top:][:_ROWS], range(vectors)[edge:][:_VECTORS])]
            sums = {cell: cgutils.alloca_once_value(builder, ZEROS) for cell in cells}
            with cgutils.for_range(builder, depth) as loop:
                for (i, k), total in sums.items():
                    left, right = (
                        emit_splat(*place(0, loop.index, i)),
                        emit_load(*place(1, loop.index, k * LANES)),
                    )
                    term = builder.fmul(left, right, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            for (i, k), total in sums.items():
                target = place(3, depth.type(i), k * LANES)
                before = builder.select(keep, emit_load(*target), ZEROS)
                builder.store(builder.fadd(before, builder.load(total)), address(*target), align=4)

    @intrinsic
    def multiply(_: Any, left: Any, right: Any, depth: Any, result: Any, keep: Any) -> Any:
        left, right, result = (
            types.Tuple([each[0], types.intp, types.intp]) for each in (left, right, result)
        )
        return types.none(left, right, types.intp, result, types.boolean), build

    return multiply


product, wide_product = _tile(TILE, 1), _tile(TILE, 2)
thin_product, wide_thin_product = _tile(2, 1), _tile(2, 2)
