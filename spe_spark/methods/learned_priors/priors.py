"""Both sides' priors and the noise variance, and the half-step of variational Bayes under them.

A row has a posterior mean `vector` and a `variance` for each coordinate. Its `noise_precision` falls with
its residuals: a rating's noise variance is the common one over its user's and its item's precision.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spe_spark.blocks.block import Arrays, Block, Side
from spe_spark.data.weighted import WeightedBlock
from spe_spark.exchange.sweep import RowState, Sums
from spe_spark.kernels.cholesky import solve_rows
from spe_spark.kernels.normal_equations import Ridge
from spe_spark.kernels.sparse import floats, gather
from spe_spark.kernels.vectors import VectorLayout
from spe_spark.methods.als import regression
from spe_spark.methods.factors import Predictor
from spe_spark.methods.learned_priors.centring import Centring, newcomer_sums
from spe_spark.methods.learned_priors.side_prior import SidePrior
from spe_spark.methods.singular import gram

_VARIANCE_DAMPING = 0.88  # The share of a variance that the other side sees. At 1, too many features die.
_NOISE_PSEUDO_COUNTS = (50, 80)  # The ratings at which a user's, or an item's, own noise counts for half.


@dataclass(frozen=True)
class Priors:
    """`scale` is the ratings' spread. `centring[side]` is what a side's stored vectors were shifted by."""

    scale: float
    noise: float
    sides: tuple[SidePrior, SidePrior]
    centring: tuple[Centring, Centring]

    def with_side(self, side: Side, prior: SidePrior) -> Self:
        return replace(self, sides=(prior, self.sides[1]) if side is Side.USER else (self.sides[0], prior))

    def inheriting(self, earlier: "Priors") -> Self:
        """With all that an earlier fit learned except W, which is void because z has changed."""
        users, items = (
            replace(
                new,
                variances=old.variances,
                precisions=old.precisions if old.precisions.shape == new.precisions.shape else new.precisions,
            )
            for new, old in zip(self.sides, earlier.sides, strict=True)
        )
        return replace(self, noise=earlier.noise, sides=(users, items), centring=earlier.centring)

    def solve(
        self, predictor: Predictor, afresh: bool, weighted: WeightedBlock, own: RowState, other: RowState
    ) -> tuple[Arrays, Sums]:
        """A block function. Rows that are solved `afresh` have no precision yet, so a first solve finds it."""
        layout, side, counts, z = predictor.layout, weighted.block.side, weighted.pairs.counts, own["z"]
        prior_mean, penalty = (
            z @ floats(self.sides[side].coefficients),
            floats(1 / self.sides[side].variances),
        )
        other_vectors = self.centring[side.other].unshift(layout, side.other, other["vector"])
        weights = gather(other["noise_precision"], weighted.pairs.indices)
        weights *= weighted.weights
        data = regression(replace(weighted, weights=weights), predictor, other_vectors, other["variance"])

        precision, pseudo_count = (
            np.ones(len(counts)) if afresh else own["noise_precision"],
            _NOISE_PSEUDO_COUNTS[side],
        )
        for _ in range(2 if afresh else 1):
            noise = floats(self.noise / precision)
            vectors, inverse_diagonal, errors = solve_rows(data, Ridge(penalty, noise, prior_mean))
            variances = inverse_diagonal * noise[:, None]
            # A row's own uncertainty adds the noise once for each coordinate that its ratings determine.
            errors += noise * (layout.width - variances @ penalty)
            precision = (pseudo_count + counts) / (pseudo_count + errors / self.noise)

        known = z[:, 0] != 0
        state = {
            "vector": self.centring[side].shift(layout, side, vectors) * known[:, None],
            "known": known,
            "variance": variances * np.float32(_VARIANCE_DAMPING),
            "noise_precision": floats(precision),
        }
        sums = {
            "error": (errors * precision).sum(),
            "information": -np.log(variances * penalty).sum(dtype=float),
        }
        if not afresh:
            sums |= _prior_sums(vectors, prior_mean, variances, z, counts)
            sums |= newcomer_sums(vectors, own["newcomer"], counts)
        return state, sums

    def adopt(
        self, layout: VectorLayout, continued: bool, block: Block, own: RowState, _: RowState
    ) -> tuple[Arrays, Sums]:
        """A block function: whole state for starting vectors, and the sums from which to fit W to them.

        Rows that are `continued` from an earlier fit of this method keep its variances and precisions.
        """
        side, variances, precision = block.side, np.zeros_like(own["vector"]), np.ones(len(block.keys))
        if continued:
            seen = own["noise_precision"] > 0  # A row that is new since then has zeros.
            variances = floats(np.where(seen[:, None], own["variance"], self.sides[side].variances))
            precision = np.where(seen, own["noise_precision"], 1)
        state = {"vector": own["vector"], "known": own["known"]}
        state |= {"variance": variances, "noise_precision": floats(precision)}
        vectors = self.centring[side].unshift(layout, side, own["vector"])
        return state, _prior_sums(vectors, np.zeros_like(vectors), variances, own["z"], own["count"])


def _prior_sums(
    vectors: np.ndarray, prior_mean: np.ndarray, variances: np.ndarray, z: np.ndarray, counts: np.ndarray
) -> Sums:
    rated = floats(counts > 0)
    deviations = (vectors - prior_mean) * rated[:, None]
    return {
        "rows": int(np.count_nonzero(counts)),
        "deviation": np.einsum("rk,rk->k", deviations, deviations, dtype=float),
        "variance": np.einsum("r,rk->k", rated, variances, dtype=float),
        "moments": gram(z, deviations),
    }
