"""One side's Gaussian prior, and refitting it to that side's rows by empirical Bayes.

Coordinate k of a row has the prior mean (z W)_k and the variance tau2_k. Every constant is relative to the
spread of the ratings; docs/methods.md says how they were chosen.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spe_spark.exchange.sweep import Sums
from spe_spark.kernels.vectors import VectorLayout
from spe_spark.methods.learned_priors.features import PriorFeatures, Scaling

# Where tau2 starts. It falls along the features, so a rank that is too high costs time but no accuracy.
_FEATURE_VARIANCE, _HALVED_AT_FEATURE, _BIAS_VARIANCE = 0.13, 20, 0.15
# Pseudo-counts of rows at the starting tau2, which hold it steady when real rows are few.
_FEATURE_PSEUDO_ROWS, _BIAS_PSEUDO_ROWS = 30.0, 100.0
# The same for W: the square of a typical entry as a share of the starting tau2, and its pseudo-count.
_COEFFICIENT_SIZE, _PSEUDO_COEFFICIENTS = 0.002, 3
_VARIANCE_STRIDE, _COEFFICIENT_STRIDE = 1.7, 1.6  # From 2 on, over-relaxation can oscillate for good.


@dataclass(frozen=True)
class SidePrior:
    """`variances` is tau2, and `coefficients` is W.

    W has a prior too. Its entries in z's row j have the starting tau2 over `precisions[j, 0]` as their
    variance for features, and over `precisions[j, 1]` for the bias.
    """

    variances: np.ndarray
    coefficients: np.ndarray
    precisions: np.ndarray
    scaling: Scaling

    @classmethod
    def initial(cls, scale: float, layout: VectorLayout, features: PriorFeatures) -> Self:
        precisions = np.full((len(features.gram), 2), 1 / _COEFFICIENT_SIZE)
        precisions[0] = 1  # z's constant is the side's mean vector, which is hardly held back.
        coefficients = np.zeros((len(features.gram), layout.width))
        return cls(_starting_variances(scale, layout), coefficients, precisions, features.scaling)

    def refitted(self, scale: float, layout: VectorLayout, z_gram: np.ndarray, sums: Sums) -> Self:
        """`sums` are over the rated rows, of their deviations from this prior's mean and of their variances."""
        rows, start = max(sums["rows"], 1), _starting_variances(scale, layout)
        pseudo_rows = layout.join(np.full(layout.rank, _FEATURE_PSEUDO_ROWS), _BIAS_PSEUDO_ROWS)
        variances = (sums["deviation"] + sums["variance"] + pseudo_rows * start) / (rows + pseudo_rows)

        z_times_vectors = sums["moments"] + z_gram @ self.coefficients
        # A row is evidence for W only as far as its ratings, and not the prior, have decided its vector.
        evidence = np.clip(1 - sums["variance"] / rows / self.variances, 1e-6, 1)
        precisions, coefficients = self.precisions.copy(), np.empty_like(self.coefficients)
        # Features and the bias depend on z in different ways, so each kind has precisions of its own.
        is_bias = layout.join(np.zeros(layout.rank, bool), True)
        for kind, chosen in enumerate(filter(np.any, (~is_bias, is_bias))):
            ridge = (self.variances / start)[chosen]
            coefficients[:, chosen], determined = _regress(
                z_gram, z_times_vectors[:, chosen], precisions[:, kind], ridge, evidence[chosen]
            )
            # MacKay's rule: a group's precision is its well-determined coefficients over their summed squares.
            squares, groups = (coefficients[:, chosen] ** 2 / start[chosen]).sum(axis=1), self.scaling.groups
            group_counts = np.bincount(groups, determined[1:]) + _PSEUDO_COEFFICIENTS
            group_squares = np.bincount(groups, squares[1:]) + _PSEUDO_COEFFICIENTS * _COEFFICIENT_SIZE
            precisions[1:, kind] = (group_counts / group_squares)[groups]
        return replace(self, variances=variances, coefficients=coefficients, precisions=precisions)

    def overshooting(self, refitted: Self) -> Self:
        """Past the refitted prior, as seen from this one. Plain refits only creep towards their limit."""
        return replace(
            refitted,
            variances=self.variances * (refitted.variances / self.variances) ** _VARIANCE_STRIDE,
            coefficients=self.coefficients
            + _COEFFICIENT_STRIDE * (refitted.coefficients - self.coefficients),
        )


def _regress(
    z_gram: np.ndarray, targets: np.ndarray, precisions: np.ndarray, ridge: np.ndarray, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve (z'z + ridge_k diag(precisions)) w_k = targets_k for every k, with one eigendecomposition.

    Also returns, for each column of z, how many of its coefficients the data determine.
    """
    spread = precisions**-0.5
    eigenvalues, axes = np.linalg.eigh(z_gram * np.outer(spread, spread))
    eigenvalues, basis = np.maximum(eigenvalues, 0)[:, None], spread[:, None] * axes
    coefficients = basis @ (basis.T @ targets / (eigenvalues + ridge))
    determined = axes**2 @ (eigenvalues * evidence / (eigenvalues * evidence + ridge)).sum(axis=1)
    return coefficients, determined


def _starting_variances(scale: float, layout: VectorLayout) -> np.ndarray:
    falling = 1 + (np.arange(layout.rank) / _HALVED_AT_FEATURE) ** 2
    return layout.join(_FEATURE_VARIANCE * scale / falling, _BIAS_VARIANCE * scale**2)
