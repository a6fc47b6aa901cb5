"""What every propensity estimator produces: statistics for each row, and a formula over a pair's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from spe_spark.blocks.block import Block, Part, Side
from spe_spark.data.stats import nearest_level
from spe_spark.exchange.sweep import NO_STATE, RowState, State
from spe_spark.kernels.sparse import SparseRows, gather, interactions


class Pair(Protocol):
    """Rated pairs, as arrays in a block or as columns of a DataFrame, so that a formula is written once.

    A row without ratings has a `count` of 0, and zeros for its other statistics.
    """

    rating: Any
    logged: Any

    def of(self, side: Side, name: str) -> Any: ...
    def dot(self, name: str) -> Any: ...
    def lookup(self, levels: list[float], values: list[float]) -> Any: ...
    def where(self, condition: Any, value: Any, otherwise: Any) -> Any: ...
    def abs(self, value: Any) -> Any: ...
    def exp(self, value: Any) -> Any: ...
    def clip(self, value: Any, low: float, high: float) -> Any: ...


@dataclass(frozen=True)
class Propensities:
    """`formula(pair, **constants)` is the propensity, which is a chance only if `is_probability`.

    `constants` can be written as JSON, as can `memory`, which is what the statistics of a new row
    need. `floor` is the least value that the formula gives, if it has one.
    """

    name: str
    formula: Callable[..., Any]
    constants: Mapping[str, Any]
    state: tuple[State, State] = (NO_STATE, NO_STATE)
    is_probability: bool = True
    floor: float | None = None
    memory: Any = None


class BlockPairs:
    where, clip = staticmethod(np.where), staticmethod(np.clip)
    abs, exp = np.abs, np.exp

    def __init__(self, block: Block, own: RowState, other: RowState) -> None:
        self._side, self._own, self._other = block.side, own, other
        self._pairs: SparseRows = block.pairs(Part.ALL)
        self.rating, self.logged = block.ratings, block.logged

    def of(self, side: Side, name: str) -> np.ndarray:
        if side is self._side:
            return np.repeat(self._own[name].astype(np.float32), self._pairs.counts)
        return gather(self._other[name].astype(np.float32), self._pairs.indices)

    def dot(self, name: str) -> np.ndarray:
        return interactions(self._pairs, self._own[name], self._other[name], self._own[name].shape[1])

    def lookup(self, levels: list[float], values: list[float]) -> np.ndarray:
        """The value of the level nearest to the rating."""
        return np.array(values, np.float32)[nearest_level(np.array(levels), self.rating)]
