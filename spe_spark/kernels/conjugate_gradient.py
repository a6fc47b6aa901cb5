"""Solving each row's normal equations by preconditioned conjugate gradient, without forming them.

    (sum w y y' + diag(d)) x = sum t y          over the row's pairs

A step costs the row's pairs times the width, with nothing in the width squared (Takacs et al. 2011).
The preconditioner is the matrix's diagonal.
"""

from typing import NamedTuple

import numpy as np

from spe_spark.kernels.compiling import borrowing, inlined
from spe_spark.kernels.simd import LANES, lane_sum, load, prefetch, splat, store
from spe_spark.kernels.sparse import SparseRows
from spe_spark.kernels.tiles import aligned

_TOLERANCE = 1e-6  # A residual this small, beside the right-hand side, is float32's rounding.
_AHEAD = 8  # Pairs by which the first pass asks for vectors before it needs them.


class System(NamedTuple):
    """`vectors` come from `padded`. Row r's d is `ridge[r] + spectrum_scale[r] * spectrum`."""

    pairs: SparseRows
    weights: np.ndarray
    targets: np.ndarray
    vectors: np.ndarray
    ridge: np.ndarray
    spectrum: np.ndarray
    spectrum_scale: np.ndarray


def padded(rows: int, width: int) -> np.ndarray:
    """Zeros whose rows are at least that wide, and each start on a cache line."""
    stride = -(-width // LANES) * LANES
    return aligned(rows * stride).reshape(rows, stride)


@inlined
def _dot(left: np.ndarray, at: int, right: np.ndarray, stride: int) -> float:
    total = splat(0.0)
    for k in range(0, stride, LANES):
        total += load(left, at + k) * load(right, k)
    return lane_sum(total)


@borrowing
def _first_pass(
    system: System, row: int, x: np.ndarray, b: np.ndarray, r: np.ndarray, diagonal: np.ndarray
) -> None:
    """Add the pairs' share of the right-hand side, of the residual b - A x, and of A's diagonal."""
    (start, stop, indices), vectors, stride = system.pairs, system.vectors, system.vectors.shape[1]
    for j in range(start[row], stop[row]):
        at, ahead = (
            indices[np.uint64(j)] * stride,
            indices[np.uint64(min(j + _AHEAD, len(indices) - 1))] * stride,
        )
        weight, target = system.weights[np.uint64(j)], system.targets[np.uint64(j)]
        error = splat(target - weight * _dot(vectors, at, x, stride))
        for k in range(0, stride, LANES):
            prefetch(vectors, ahead + k)
            y = load(vectors, at + k)
            store(b, k, load(b, k) + splat(target) * y)
            store(r, k, load(r, k) + error * y)
            store(diagonal, k, load(diagonal, k) + splat(weight) * y * y)


@borrowing
def _add_product(system: System, row: int, p: np.ndarray, out: np.ndarray) -> None:
    """Add sum w (y . p) y, four pairs at a time so that they share each load and store of `p` and `out`."""
    (start, stop, indices), weights, vectors = system.pairs, system.weights, system.vectors
    stride, whole = vectors.shape[1], start[row] + (stop[row] - start[row]) // 4 * 4
    for j in range(start[row], whole, 4):
        a, b = indices[np.uint64(j)] * stride, indices[np.uint64(j + 1)] * stride
        c, d = indices[np.uint64(j + 2)] * stride, indices[np.uint64(j + 3)] * stride
        sa = sb = sc = sd = splat(0.0)
        for k in range(0, stride, LANES):
            lanes = load(p, k)
            sa += load(vectors, a + k) * lanes
            sb += load(vectors, b + k) * lanes
            sc += load(vectors, c + k) * lanes
            sd += load(vectors, d + k) * lanes
        sa, sb = splat(weights[np.uint64(j)] * lane_sum(sa)), splat(weights[np.uint64(j + 1)] * lane_sum(sb))
        sc, sd = (
            splat(weights[np.uint64(j + 2)] * lane_sum(sc)),
            splat(weights[np.uint64(j + 3)] * lane_sum(sd)),
        )
        for k in range(0, stride, LANES):
            pair = sa * load(vectors, a + k) + sb * load(vectors, b + k)
            store(out, k, load(out, k) + pair + (sc * load(vectors, c + k) + sd * load(vectors, d + k)))
    for j in range(whole, stop[row]):
        at = indices[np.uint64(j)] * stride
        share = splat(weights[np.uint64(j)] * _dot(vectors, at, p, stride))
        for k in range(0, stride, LANES):
            store(out, k, load(out, k) + share * load(vectors, at + k))


def refine_rows(system: System, solutions: np.ndarray, steps: int) -> np.ndarray:
    """Improve `solutions` in place, by at most `steps` steps. Returns each row's x'Ax - 2 b'x."""
    objective = np.zeros(len(solutions))
    _refine_rows(system, solutions, steps, objective, tuple(padded(7, solutions.shape[1])))
    return objective


@borrowing
def _refine_rows(
    system: System, solutions: np.ndarray, steps: int, objective: np.ndarray, scratch: tuple[np.ndarray, ...]
) -> None:
    (rows, width), stride = solutions.shape, system.vectors.shape[1]
    x, b, r, p, d, diagonal, product = scratch
    for row in range(rows):
        has_pairs = system.pairs.stop[row] > system.pairs.start[row]
        for k in range(width):
            x[k] = solutions[row, k] if has_pairs else 0
            d[k] = system.ridge[row] + system.spectrum_scale[row] * system.spectrum[k]
            b[k], r[k], diagonal[k] = 0, -d[k] * x[k], d[k]
        _first_pass(system, row, x, b, r, diagonal)

        size = goal = np.float32(0)  # Squared lengths under the preconditioner.
        for k in range(width):
            diagonal[k] = 1 / diagonal[k] if diagonal[k] > 0 else 0
            p[k] = diagonal[k] * r[k]
            size += p[k] * r[k]
            goal += diagonal[k] * b[k] * b[k]
        for _ in range(steps):
            if not size > goal * np.float32(_TOLERANCE**2):
                break
            for k in range(width):
                product[k] = d[k] * p[k]
            _add_product(system, row, p, product)
            curvature = _dot(product, 0, p, stride)
            if not curvature > 0:
                break
            length, before, size = size / curvature, size, np.float32(0)
            for k in range(width):
                x[k] += length * p[k]
                r[k] -= length * product[k]
                size += diagonal[k] * r[k] * r[k]
            for k in range(width):
                p[k] = diagonal[k] * r[k] + size / before * p[k]

        for k in range(width):
            solutions[row, k] = x[k] if goal > 0 else 0
        if goal > 0:
            objective[row] = -_dot(b, 0, x, stride) - _dot(r, 0, x, stride)
