"""The paper's models by alternating least squares. They minimise

    sum over rated pairs of  w (r - f)^2 + lambda (|x_u|^2 + |x_i|^2)

so a row's penalty is lambda times its number of ratings, as in MLlib.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from spe_spark.blocks.block import Arrays, Side
from spe_spark.data.weighted import WeightedBlock, WeightedRatings
from spe_spark.exchange.sweep import NO_STATE, RowState, State, Sums, SweepResult
from spe_spark.kernels.cholesky import Solution
from spe_spark.kernels.conjugate_gradient import System, padded, refine_rows
from spe_spark.kernels.normal_equations import NOTHING, Ridge
from spe_spark.kernels.sparse import floats, gather, row_sums
from spe_spark.methods import als, start
from spe_spark.methods.base import Method, Problem, Range
from spe_spark.methods.factors import Factors, Predictor
from spe_spark.methods.loop import Iteration
from spe_spark.methods.validation import rmse_from

if TYPE_CHECKING:
    from spe_spark.settings.model import ModelSettings

DEFAULT_PENALTY = 0.1
"""Times the ratings' standard deviation, where priors cannot be learned and no penalty is given."""
# With no Gram matrix to precondition by, conjugate gradient pays only at higher ranks.
_CHOLESKY_UP_TO, _STEPS = 128, 4
_NONNEGATIVE_SIZE = 0.3  # A feature that starts near 0 is held there for good.


class FixedPenalty(Method):
    """Its parameters are the penalty. SGD and doubly robust training share that, and fold in the same way."""

    name = "fixed penalty"
    example: ClassVar[dict[str, Any]] = {"reg_param": 0.1}

    @classmethod
    def is_chosen_by(cls, settings: "ModelSettings") -> bool:
        return (settings.solver, settings.objective) == ("als", "ips") and not (
            settings.implicit_prefs or settings.is_untuned
        )

    @property
    def solver(self) -> als.Solver:
        return als.Solver.chosen(self.settings, _CHOLESKY_UP_TO, _STEPS)

    def penalty(self, problem: Problem) -> float:
        given = self.settings.reg_param
        return DEFAULT_PENALTY * problem.data.stats.totals.scale if given is None else given

    def search_space(self, scale: float) -> dict[str, Range]:
        space = {"reg_param": Range(0.01 * scale, scale, DEFAULT_PENALTY * scale)}
        if self.settings.propensity == "spe":
            space["propensity_floor"] = Range(0.05, 0.6, self.settings.propensity_floor, log=False)
        elif self.settings.propensity != "none":
            space["weight_clip"] = Range(1, 100, 100.0)
        return space

    def iterate(self, problem: Problem, earlier: Factors | None, done: int) -> Iterator[Iteration]:
        seed, nonnegative = self.settings.seed, self.settings.nonnegative
        if self.layout.biased and not (earlier or nonnegative):
            state = start.spectral(problem, seed)
        else:
            size = _NONNEGATIVE_SIZE if nonnegative else start.ALS_SIZE
            state = start.random(problem, seed, earlier, size, nonnegative=nonnegative)
        return _iterate(
            problem.ratings, Factors(state, problem.predictor, self.name, self.penalty(problem)), self.solver
        )

    def finish(self, problem: Problem, factors: Factors) -> Factors:
        """Where ALS took only a few steps, solve the users to the end, as fold-in will."""
        if type(self) is not FixedPenalty or not self.solver.steps:
            return factors
        users = self.fold_in(problem.ratings, Side.USER, factors, False)
        return replace(factors, state=(dict(users), factors.state[Side.ITEM]))

    def fold_in(self, ratings: WeightedRatings, side: Side, factors: Factors, described: bool) -> State:
        return _half_step(ratings, side, factors, self.solver.to_the_end()).state

    def save(self, parameters: float, summary: dict[str, Any]) -> None:
        summary["penalty"] = parameters

    def load(self, summary: dict[str, Any]) -> float:
        return summary["penalty"]


def ridge_solution(
    penalty: float,
    predictor: Predictor,
    weighted: WeightedBlock,
    other: np.ndarray,
    solver: als.Solver,
    last: np.ndarray,
) -> Solution:
    """`last` are the rows' vectors so far, which not every solver reads."""
    data, layout, counts = (
        als.regression(weighted, predictor, other),
        predictor.layout,
        floats(weighted.pairs.counts),
    )
    if not solver.steps:
        return solver.exactly(data, Ridge(floats(np.full(layout.width, penalty)), counts), last)
    inputs, vectors, ridge = padded(len(other), layout.width), floats(last).copy(), floats(penalty * counts)
    inputs[:, : layout.width] = layout.join(layout.features(other), 1)
    targets = data.ratings - np.float32(predictor.offset) - gather(layout.biases(other), data.pairs.indices)
    system = System(
        data.pairs, data.weights, data.weights * targets, inputs, ridge, floats(np.zeros(layout.width)), ridge
    )
    objective = refine_rows(system, vectors, solver.steps) - ridge * np.einsum("rk,rk->r", vectors, vectors)
    return Solution(vectors, NOTHING, objective + row_sums(data.pairs, system.targets * targets))


def _iterate(ratings: WeightedRatings, factors: Factors, solver: als.Solver) -> Iterator[Iteration]:
    while True:
        items = _half_step(ratings, Side.ITEM, factors, solver)
        factors = replace(factors, state=(factors.state[Side.USER], items.state))
        users = _half_step(ratings, Side.USER, factors, solver)
        factors = replace(factors, state=(users.state, items.state))
        loss = users.sums["error"] + factors.parameters * (users.sums["size"] + items.sums["size"])
        yield Iteration(factors, loss / ratings.stats.totals.ratings, rmse_from(users.sums))


def _half_step(ratings: WeightedRatings, side: Side, factors: Factors, solver: als.Solver) -> SweepResult:
    solve = partial(_solve, factors.parameters, factors.predictor, solver)
    own = factors.vectors(side) if solver.reads_last else NO_STATE
    return als.half_step(ratings, side, factors.predictor, solve, own, factors.vectors(side.other))


def _solve(
    penalty: float,
    predictor: Predictor,
    solver: als.Solver,
    weighted: WeightedBlock,
    own: RowState,
    other: RowState,
) -> tuple[Arrays, Sums]:
    last = own["vector"] if solver.reads_last else NOTHING
    vectors, _, errors = ridge_solution(penalty, predictor, weighted, other["vector"], solver, last)
    counts = weighted.pairs.counts
    size = counts @ np.einsum("rk,rk->r", vectors, vectors).astype(float)
    return {"vector": vectors, "known": counts > 0}, {"error": errors.sum(), "size": size}
