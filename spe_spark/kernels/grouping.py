"""Linear-time grouping, for cutting ratings into blocks."""

import numpy as np

from spe_spark.kernels.compiling import compiled


@compiled
def group(labels: np.ndarray, count: int, visit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counting sort of positions by label, ties in the order of `visit`.

    Label g gets the positions `order[bounds[g]:bounds[g + 1]]`. Returns (order, bounds).
    """
    bounds = np.zeros(count + 1, np.int64)
    for label in labels:
        bounds[label + 1] += 1
    free = np.empty(count, np.int64)
    for label in range(count):
        free[label] = bounds[label]
        bounds[label + 1] += bounds[label]
    order = np.empty(len(labels), np.int32)
    for position in visit:
        label = labels[position]
        order[free[label]] = position
        free[label] += 1
    return order, bounds


@compiled
def renumber(codes: np.ndarray, positions: np.ndarray, scratch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct values of `codes[positions]` from 0. Returns (new codes, the old code of each).

    `scratch` holds -1 for every old code, before and after, so a call costs nothing per unused code.
    """
    renumbered = np.empty(len(positions), np.int32)
    used = np.empty(min(len(positions), len(scratch)), np.int32)
    count = 0
    for j in range(len(positions)):
        code = codes[positions[j]]
        if scratch[code] < 0:
            scratch[code] = count
            used[count] = code
            count += 1
        renumbered[j] = scratch[code]
    for j in range(count):
        scratch[used[j]] = -1
    return renumbered, used[:count]
