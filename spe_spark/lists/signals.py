"""What lists read beside the vectors: users' histories, items' neighbours, and how much each item is picked lately.

With w a pair's weight from 0 to 1, and n a row's count:

    history[u, j]    = w_uj n_j^-p / sqrt(sum of u's w)
    neighbours[i, j] = n_i^-r x the sum over i's users of  w_ui history[u, j]

The dot product of the two says how near an item is to what a user has picked. docs/lists.md has the reasons.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from spe_spark.blocks.block import Arrays, Block, Part, Side
from spe_spark.blocks.ids import locate
from spe_spark.data.sampling import PairSample
from spe_spark.data.stats import Stats
from spe_spark.exchange.sweep import Field, RowState, State, Sums
from spe_spark.kernels.links import Links, short_keys, strongest, strongest_sums
from spe_spark.kernels.sparse import floats, gather, row_sums

LINKS = ("history", "neighbours")
"""Each side's field of links."""
HALF_LIVES = (0.05, 0.15, 0.5)
"""Of an item's `recent` counts, in spans: the age of the newest tenth of the pairs."""
# These bound an item's work at their product, however long a history or however popular the item.
MOST_HISTORY, _MOST_USERS = 200, 400
MOST_NEIGHBOURS = 200
_P, _R = 0.35, 0.3  # Chosen on the validation parts of public sets.
# A list costs as many steps as the user's items are named by others. So an item with more than one pair in
# `_POPULAR_ONE_IN` competes for a place among an item's neighbours at a discount, with this power of its count.
_POPULAR_ONE_IN, _DISCOUNT_POWER = 20_000, 0.3
_HISTORY_HALF_LIFE, _OLD_WEIGHT = 1.0, 0.1
_DISLIKED = 1.5  # A rating this many standard deviations below the mean brings in no neighbours.


@dataclass(frozen=True)
class PairWeights:
    """A pair counts fully from the rating `liked` up, and not at all from `disliked` down. Old ones count less.

    `span` is None without times.
    """

    disliked: float
    liked: float
    newest: float
    span: float | None

    @classmethod
    def of(cls, stats: Stats, sample: PairSample, implicit: bool) -> "PairWeights":
        mean, scale = stats.totals.mean, stats.totals.scale
        ends = (0.0, 0.0) if implicit else (mean - _DISLIKED * scale, mean)
        return cls(*ends, sample.newest, sample.span)

    def __call__(self, block: Block) -> np.ndarray:
        above = block.ratings - np.float32(self.disliked)
        weights = floats(
            (above / (self.liked - self.disliked)).clip(0, 1) if self.liked > self.disliked else above > 0
        )
        if self.span and len(block.times):
            weights *= block.recency(self.newest, _HISTORY_HALF_LIFE * self.span) + np.float32(_OLD_WEIGHT)
        return weights


@dataclass(frozen=True)
class Signals:
    """Users' `history`, and items' `neighbours` and, with times, `recent`, whose columns add up to `recent_totals`.

    `links` counts each side's.
    """

    state: tuple[dict[str, Field], dict[str, Field]]
    weights: PairWeights
    recent_totals: list[float]
    links: tuple[int, int]


class _Popular(NamedTuple):
    """The short keys of the most popular items, ascending, and each one's priority as a neighbour. Others have 1."""

    items: np.ndarray = np.empty(0, np.uint64)
    priorities: np.ndarray = np.empty(0)


def compute_signals(stats: Stats, weights: PairWeights) -> Signals:
    """Three sweeps."""
    exchange, part, least = stats.exchange, stats.part, max(stats.totals.ratings / _POPULAR_ONE_IN, 1)
    pieces = exchange.sweep(Side.ITEM, partial(_popular, least), stats.counts(Side.ITEM)).sums["popular"]
    popular = _Popular(*map(np.concatenate, zip(*pieces, strict=True)))
    users = exchange.sweep(Side.USER, partial(_history, part, weights), other=stats.counts(Side.ITEM))
    items = exchange.sweep(Side.ITEM, partial(_neighbours, part, weights, popular), other=users.state)
    totals = items.sums["recent"].tolist() if weights.span else []
    return Signals((users.state, items.state), weights, totals, (users.sums["links"], items.sums["links"]))


def fold_in(stats: Stats, side: Side, weights: PairWeights, own: State, other: State) -> dict[str, Field]:
    """One side's signals anew. Both states have all of a model's fields."""
    if side is Side.USER:
        return stats.exchange.sweep(side, partial(_history, stats.part, weights), other=other).state
    return stats.exchange.sweep(side, partial(_neighbours, stats.part, weights, _Popular()), own, other).state


def _popular(least: float, block: Block, own: RowState, _: RowState) -> tuple[Arrays, Sums]:
    chosen = own["count"] > least
    return {}, {
        "popular": [(short_keys(block.keys[chosen]), (own["count"][chosen] / least) ** -_DISCOUNT_POWER)]
    }


def _history(
    part: Part, weigh: PairWeights, block: Block, _: RowState, other: RowState
) -> tuple[Arrays, Sums]:
    pairs, weights = block.pairs(part), weigh(block)
    norms = floats(np.maximum(row_sums(pairs, weights), 1) ** -0.5)
    weights *= gather(_power(other["count"], -_P), pairs.indices) * np.repeat(
        norms, block.pairs(Part.ALL).counts
    )
    cells = strongest(pairs, block.touched, weights, MOST_HISTORY)
    return {"history": cells}, {"links": _count(cells)}


def _neighbours(
    part: Part, weigh: PairWeights, popular: _Popular, block: Block, own: RowState, other: RowState
) -> tuple[Arrays, Sums]:
    pairs = block.pairs(part)
    weights = weigh(block) * np.repeat(_power(pairs.counts, -_R), block.pairs(Part.ALL).counts)
    history = Links.of(other["history"])
    priorities, (rows, found) = np.ones(len(history.items)), locate(popular.items, history.items)
    priorities[found] = popular.priorities[rows]
    cells = strongest_sums(pairs, weights, history, priorities, block.keys, _MOST_USERS, MOST_NEIGHBOURS)
    if not weigh.span:
        return {"neighbours": cells}, {"links": _count(cells)}
    if len(block.times) == len(block.ratings):
        recent = np.column_stack(
            [row_sums(pairs, block.recency(weigh.newest, each * weigh.span)) for each in HALF_LIVES]
        )
    else:  # Folded in without times: a new item's pairs are all new, and a known item's say nothing of when.
        recent = np.where(own["recent"].any(axis=1, keepdims=True), own["recent"], pairs.counts[:, None])
    return {"neighbours": cells, "recent": floats(recent)}, {
        "links": _count(cells),
        "recent": recent.sum(axis=0),
    }


def _power(counts: np.ndarray, power: float) -> np.ndarray:
    return floats(np.maximum(counts, 1) ** power)


def _count(cells: np.ndarray) -> int:
    return sum(map(len, cells)) // 8
