"""Linear-time grouping, for cutting ratings into blocks."""

import numpy as np

from spe_spark.kernels.compiling import compiled


@compiled
def places(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where a stable sort by label puts each entry, and bounds: label g gets `bounds[g]:bounds[g + 1]`."""
    bounds = np.zeros(count + 1, np.int64)
    for label in labels:
        bounds[np.uint32(label + 1)] += 1
    free = np.empty(count, np.int32)
    for label in range(count):
        free[label] = bounds[label]
        bounds[label + 1] += bounds[label]
    found = np.empty(len(labels), np.uint32)
    for j in range(len(labels)):
        label = np.uint32(labels[j])
        found[j] = free[label]
        free[label] += 1
    return found, bounds


@compiled
def scatter(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Entry j moved to `targets[j]`. Reading in order is several times quicker than gathering at random."""
    moved = np.empty(len(values), values.dtype)
    for j in range(len(values)):
        moved[targets[j]] = values[j]
    return moved


def group(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """(order, bounds): label g stands at the positions `order[bounds[g]:bounds[g + 1]]`."""
    targets, bounds = places(labels, count)
    return scatter(np.arange(len(labels), dtype=np.int32), targets), bounds


@compiled
def renumber(codes: np.ndarray, scratch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct codes from 0. Returns (new codes, the old code of each).

    `scratch` holds -1 for every old code, before and after, so a call costs nothing per unused code.
    """
    renumbered = np.empty(len(codes), np.int32)
    used = np.empty(min(len(codes), len(scratch)), np.int32)
    count = 0
    for j in range(len(codes)):
        code = np.uint32(codes[j])
        if scratch[code] < 0:
            scratch[code] = count
            used[count] = code
            count += 1
        renumbered[j] = scratch[code]
    for j in range(count):
        scratch[used[j]] = -1
    return renumbered, used[:count]
