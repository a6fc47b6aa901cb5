"""The default for ratings: ALS as variational Bayes, so that no penalty needs tuning.

After each half-step, that side's prior and the noise variance are refitted from the sweep's sums.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from spe_spark.blocks.block import Arrays, Side
from spe_spark.data.weighted import WeightedBlock, WeightedFunction, WeightedRatings
from spe_spark.exchange.sweep import RowState, State, Sums, SweepResult
from spe_spark.methods import als, start
from spe_spark.methods.base import Method, Problem
from spe_spark.methods.factors import Factors, Predictor, StateField
from spe_spark.methods.learned_priors.centring import Centring
from spe_spark.methods.learned_priors.features import (
    PriorFeatures,
    Scaling,
    Sources,
    apply_scaling,
    build_features,
)
from spe_spark.methods.learned_priors.priors import Priors
from spe_spark.methods.learned_priors.side_prior import SidePrior
from spe_spark.methods.loop import Iteration
from spe_spark.methods.singular import SELECTION_WIDTH
from spe_spark.methods.validation import rmse_from

if TYPE_CHECKING:
    from spe_spark.settings.model import ModelSettings

_STARTING_NOISE, _LEAST_NOISE = 0.7, 1e-6  # As shares of the ratings' variance.
_STARTING_BIAS_ITERATIONS = 2
_SAMPLED_RATINGS = 100_000
_MOST_LOG_FACTOR = 50  # Keeps the reported loss finite on degenerate data.


class LearnedPriors(Method):
    """Its parameters are the `Priors` under which the users were last solved, as fold-in needs."""

    name = "learned priors"
    example: ClassVar[dict[str, Any]] = {}
    tempers_weights = True  # It reads a weight as a precision.

    @classmethod
    def is_chosen_by(cls, settings: "ModelSettings") -> bool:
        return settings.is_untuned and not settings.implicit_prefs

    def fields(self) -> list[StateField]:
        return [*super().fields(), StateField("variance", self.layout.width), StateField("noise_precision")]

    def row_floats(self, attributes: int) -> int:
        return max(super().row_floats(attributes), SELECTION_WIDTH + attributes)

    @property
    def uses_selection(self) -> bool:
        return self.settings.selection_prior

    def iterate(self, problem: Problem, earlier: Factors | None, done: int) -> Iterator[Iteration]:
        features = _features(problem, self.uses_selection)
        if self.layout.biased and not earlier:
            biases = biases_only(problem, self.uses_selection, _STARTING_BIAS_ITERATIONS)
            state = start.spectral(problem, self.settings.seed, biases)
        else:
            state = start.random(problem, self.settings.seed, earlier)
        continued = earlier if earlier and earlier.method == self.name else None
        return _iterate(problem, features, _under_priors(problem, features, state, continued))

    def finish(self, problem: Problem, factors: Factors) -> Factors:
        """Solve the users once more with no memory of them, which is just what fold-in will do."""
        z = _features(problem, self.uses_selection)[Side.USER].state
        users = _half_step(problem.ratings, Side.USER, factors, z, afresh=True).state
        return replace(factors, state=(users, factors.state[Side.ITEM]))

    def fold_in(self, ratings: WeightedRatings, side: Side, factors: Factors, described: bool) -> State:
        sources, scaling = (
            Sources(self.uses_selection, self.uses_selection and described),
            factors.parameters.sides[side].scaling,
        )
        z = apply_scaling(ratings.stats.exchange, side, sources, scaling, factors.state[side]).state
        return _half_step(ratings, side, factors, z, afresh=True).state

    def save(self, parameters: Priors, summary: dict[str, Any]) -> None:
        priors = asdict(parameters)
        for side, prior in zip(summary["sides"], priors["sides"], strict=True):
            side["scaling"] = prior.pop("scaling")
        summary["priors"] = {"unit": priors.pop("scale")} | priors

    def load(self, summary: dict[str, Any]) -> Priors:
        def arrays(values: dict[str, Any]) -> dict[str, Any]:
            return {name: np.array(value) for name, value in values.items()}

        priors = summary["priors"]
        users, items = (
            SidePrior(**arrays(prior), scaling=Scaling(**arrays(side["scaling"])))
            for side, prior in zip(summary["sides"], priors["sides"], strict=True)
        )
        for_users, for_items = (Centring(**arrays(each)) for each in priors["centring"])
        return Priors(priors["unit"], priors["noise"], (users, items), (for_users, for_items))


def biases_only(problem: Problem, by_selection: bool, iterations: int) -> Factors:
    """The mean and two biases, with learned priors."""
    problem = replace(problem, predictor=replace(problem.predictor, rank=0, biased=True))
    features = _features(problem, by_selection)
    steps = _iterate(
        problem, features, _under_priors(problem, features, start.random(problem, 0, None), None)
    )
    return next(itertools.islice(steps, iterations - 1, None)).factors


def _features(problem: Problem, by_selection: bool) -> list[PriorFeatures]:
    data = problem.data
    return data.once(
        (PriorFeatures, by_selection), lambda: [build_features(data, side, by_selection) for side in Side]
    )


def _under_priors(
    problem: Problem, features: list[PriorFeatures], state: start.BothSides, continued: Factors | None
) -> Factors:
    """Starting vectors with the rest of their state, and priors whose W suits them."""
    stats, layout = problem.data.stats, problem.predictor.layout
    scale = stats.totals.scale
    for_users, for_items = (SidePrior.initial(scale, layout, each) for each in features)
    priors = Priors(
        scale, _STARTING_NOISE * scale**2, (for_users, for_items), (Centring.none(layout.rank),) * 2
    )
    if continued:
        priors = priors.inheriting(continued.parameters)
    adopt, adopted = partial(priors.adopt, layout, bool(continued)), []
    for side in Side:
        own = (
            (continued.state[side] if continued else {})
            | state[side]
            | features[side].state
            | stats.counts(side)
        )
        whole, sums = stats.exchange.sweep(side, adopt, own)
        coefficients = priors.sides[side].refitted(scale, layout, features[side].gram, sums).coefficients
        priors = priors.with_side(side, replace(priors.sides[side], coefficients=coefficients))
        adopted.append(whole)
    return Factors((adopted[0], adopted[1]), problem.predictor, LearnedPriors.name, priors)


def _half_step(
    ratings: WeightedRatings, side: Side, factors: Factors, z: State, afresh: bool = False
) -> SweepResult:
    own = z if afresh else {**z, "noise_precision": factors.state[side]["noise_precision"]}
    other = {
        name: factors.state[side.other][name] for name in ("vector", "known", "variance", "noise_precision")
    }
    solve = partial(factors.parameters.solve, factors.predictor, afresh)
    if side is Side.USER and not afresh:
        one_in = math.ceil(ratings.stats.totals.ratings / _SAMPLED_RATINGS)
        solve = partial(_with_sample, solve, factors.predictor, one_in)
    return als.half_step(ratings, side, factors.predictor, solve, own, other)


def _with_sample(
    solve: WeightedFunction,
    predictor: Predictor,
    one_in: int,
    weighted: WeightedBlock,
    own: RowState,
    other: RowState,
) -> tuple[Arrays, Sums]:
    """Adds the `predictions` for the ratings of some users, who are the same in every iteration."""
    state, sums = solve(weighted, own, other)
    rows = np.flatnonzero(weighted.block.keys % np.uint64(one_in) == 0)
    pairs = weighted.pairs.only(rows)
    return state, sums | {"predictions": [predictor.unclipped(pairs, state["vector"][rows], other["vector"])]}


def _iterate(problem: Problem, features: list[PriorFeatures], factors: Factors) -> Iterator[Iteration]:
    ratings, layout = problem.ratings, problem.predictor.layout

    def refitted(priors: Priors, side: Side, sums: dict[str, Any]) -> Priors:
        prior = priors.sides[side].refitted(priors.scale, layout, features[side].gram, sums)
        if layout.rank:  # Biases alone settle at once.
            prior = priors.sides[side].overshooting(prior)
        noise = max(sums["error"] / sums["ratings"], _LEAST_NOISE * priors.scale**2)
        return replace(priors.with_side(side, prior), noise=noise)

    last_sample = None
    while True:
        items = _half_step(ratings, Side.ITEM, factors, features[Side.ITEM].state)
        priors = refitted(factors.parameters, Side.ITEM, items.sums)
        centring = priors.centring[Side.ITEM]  # Predictions need both sides under the same one.
        priors = replace(priors, centring=(centring, centring))
        factors = replace(factors, state=(factors.state[Side.USER], items.state), parameters=priors)

        users = _half_step(ratings, Side.USER, factors, features[Side.USER].state)
        factors = replace(factors, state=(users.state, items.state))
        # The expected squared error, raised by the information in the rows, tracks the variational bound.
        count = ratings.stats.totals.ratings
        information = (users.sums["information"] + items.sums["information"]) / count
        loss = users.sums["error"] / count * np.exp(min(information, _MOST_LOG_FACTOR))
        sample, movement = np.concatenate(users.sums["predictions"]), None
        if last_sample is not None and len(sample):
            movement = float(np.square(sample - last_sample, dtype=float).mean() / priors.noise)
        last_sample = sample
        yield Iteration(factors, loss, rmse_from(users.sums), movement)

        priors = refitted(priors, Side.USER, users.sums)
        if layout.biased:  # The next items are written under a new centring.
            priors = replace(priors, centring=(centring, Centring.of(layout, [users.sums, items.sums])))
        factors = replace(factors, parameters=priors)
