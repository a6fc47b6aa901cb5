"""A small piece of a matrix product, summed in registers."""

import numpy as np

from spe_spark.kernels.compiling import compiled, inlined
from spe_spark.kernels.simd import HAS_WIDE_REGISTERS, LANES, load, load_splat, splat, store

TILE = 8
Window = tuple[np.ndarray, int, int]
"""A matrix within a float32 array: (array, position of its first entry, step between its rows)."""


@compiled
def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    spare = np.zeros(size + LANES, np.float32)
    skip = (-np.int64(spare.ctypes.data) % 64) // 4
    return spare[skip : skip + size]


@inlined
def _four_rows(left: Window, right: Window, depth: int, result: Window, keep: bool) -> None:
    a, a_first, a_step = left
    b, b_first, b_step = right
    out, at, out_step = result
    s0 = s1 = s2 = s3 = splat(0.0)
    for j in range(depth):
        lanes, row = load(b, b_first + j * b_step), a_first + j * a_step
        s0 += load_splat(a, row) * lanes
        s1 += load_splat(a, row + 1) * lanes
        s2 += load_splat(a, row + 2) * lanes
        s3 += load_splat(a, row + 3) * lanes
    for total in (s0, s1, s2, s3):
        store(out, at, load(out, at) + total if keep else total)
        at += out_step


@inlined
def product(left: Window, right: Window, depth: int, result: Window, keep: bool) -> None:
    """left' right for a depth x `TILE` and a depth x `LANES` matrix, added to the result if `keep`.

    Every entry is summed in the same order, so equal vectors get equal products wherever they stand.
    """
    a, a_first, a_step = left
    b, b_first, b_step = right
    out, at, out_step = result
    if not HAS_WIDE_REGISTERS:  # Eight sums would not fit.
        _four_rows(left, right, depth, result, keep)
        _four_rows((a, a_first + 4, a_step), right, depth, (out, at + 4 * out_step, out_step), keep)
        return
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
    for j in range(depth):
        lanes, row = load(b, b_first + j * b_step), a_first + j * a_step
        s0 += load_splat(a, row) * lanes
        s1 += load_splat(a, row + 1) * lanes
        s2 += load_splat(a, row + 2) * lanes
        s3 += load_splat(a, row + 3) * lanes
        s4 += load_splat(a, row + 4) * lanes
        s5 += load_splat(a, row + 5) * lanes
        s6 += load_splat(a, row + 6) * lanes
        s7 += load_splat(a, row + 7) * lanes
    for total in (s0, s1, s2, s3, s4, s5, s6, s7):
        store(out, at, load(out, at) + total if keep else total)
        at += out_step


@inlined
def thin_product(left: Window, right: Window, depth: int, result: Window, keep: bool) -> None:
    """As `product`, for a left matrix of two columns."""
    a, a_first, a_step = left
    b, b_first, b_step = right
    out, at, out_step = result
    s0 = s1 = splat(0.0)
    for j in range(depth):
        lanes, row = load(b, b_first + j * b_step), a_first + j * a_step
        s0 += load_splat(a, row) * lanes
        s1 += load_splat(a, row + 1) * lanes
    for total in (s0, s1):
        store(out, at, load(out, at) + total if keep else total)
        at += out_step
