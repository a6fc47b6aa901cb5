"""From laid-out ratings to factors, by any method: what the estimator and the jobs have in common."""

import itertools
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np

from spe_spark.blocks.block import Arrays, Block, Part, Side
from spe_spark.data.holdout import hold_out
from spe_spark.data.layout import Layout, lay_out
from spe_spark.data.matching import check_ids
from spe_spark.data.ratings import Ratings
from spe_spark.data.scale import OwnScale, Scale
from spe_spark.data.stats import Stats, compute_stats
from spe_spark.errors import InputError
from spe_spark.evaluation.accuracy import AccuracyEvaluator
from spe_spark.evaluation.ranking import K, RankingEvaluator, least_relevant
from spe_spark.exchange.planner import Requirements
from spe_spark.exchange.sweep import RowState, State, Sums
from spe_spark.lists.signals import MOST_HISTORY, MOST_NEIGHBOURS
from spe_spark.methods import loop
from spe_spark.methods.base import Method, Problem, TrainingData
from spe_spark.methods.cold_start import Effects, fit_effects, with_effects
from spe_spark.methods.factors import Factors
from spe_spark.methods.learned_priors.method import biases_only
from spe_spark.methods.registry import method_for
from spe_spark.methods.validation import Validation
from spe_spark.model.factor_model import FactorModel
from spe_spark.propensity.base import Propensities
from spe_spark.propensity.estimators import estimate_propensities
from spe_spark.propensity.weights import Weighting, weigh
from spe_spark.settings.model import ModelSettings, PropensitySettings
from spe_spark.training.search import LEAST_GAIN, climb
from spe_spark.training.side_data import SideData

log = logging.getLogger(__name__)

_BASELINE_ITERATIONS, _FINAL_ITERATIONS, _TRIAL_ITERATIONS = 5, 5, 3
# Lists are measured on a sample of users. Validation repeats, so its scores and pairs are bounded too.
_MEASURED_USERS, _VALIDATION_USERS = 20_000, (2500, 6500)
_VALIDATION_SCORES, _VALIDATION_PAIRS = 25 * 10**7, 400_000
_TRAINING_SCALE = OwnScale()
Evaluator = AccuracyEvaluator | RankingEvaluator


@dataclass(frozen=True)
class Fit:
    method: Method
    problem: Problem
    propensities: Propensities
    weighting: Weighting
    factors: Factors
    history: loop.History
    effects: Mapping[Side, Effects] = field(default_factory=dict)


class Trainer:
    """Fits models to one layout. What several fits have in common is computed once."""

    def __init__(
        self, layout: Layout, side_data: SideData, attributes: Mapping[Side, State] | None = None
    ) -> None:
        self.layout, self.side_data, self.exchange = layout, side_data, layout.exchange
        attributes = attributes or {
            side: table.attach(self.exchange, side) for side, table in side_data.attributes.items()
        }
        self.data = cache(lambda part: TrainingData(compute_stats(self.exchange, part), attributes))
        self._propensities, self._validators = cache(self._estimate), dict[object, Evaluator]()
        self.holding_out = cache(self._hold_out)
        self.searched_factors: Factors | None = None
        """In a trainer that `holding_out` gave: the factors at the end of the last search, if there was one."""

    def stats(self, part: Part) -> Stats:
        return self.data(part).stats

    def propensities(self, part: Part, settings: PropensitySettings) -> Propensities:
        return self._propensities(part, PropensitySettings.part_of(settings))

    def evaluator(
        self, part: Part, propensities: Propensities | None, estimator: str | None = None, k: int = K
    ) -> Evaluator:
        """For a held-out part. `propensities` correct its figures for selection, and `k` is for events."""
        if self.layout.ratings.events:
            return self.list_evaluator(part, propensities, estimator, k)
        return self.accuracy_evaluator(part, propensities, estimator)

    def accuracy_evaluator(
        self, part: Part, propensities: Propensities | None, estimator: str | None
    ) -> AccuracyEvaluator:
        return AccuracyEvaluator(
            self.layout, self.stats(Part.TRAINING), part, propensities, estimator or "snips"
        )

    def list_evaluator(
        self, part: Part, propensities: Propensities | None = None, estimator: str | None = None, k: int = K
    ) -> RankingEvaluator:
        data = self.data(Part.TRAINING)
        return RankingEvaluator(
            data.stats,
            part,
            propensities,
            _MEASURED_USERS,
            k,
            estimator or "naive",
            self._relevant_from,
            data.sample,
        )

    @cached_property
    def list_validator(self) -> RankingEvaluator:
        """Uncorrected, so that a search cannot move its own yardstick, and on a smaller sample."""
        stats = self.stats(Part.TRAINING)
        known_users, items = stats.totals.rows
        users = min(_VALIDATION_SCORES // items, _VALIDATION_PAIRS * known_users // stats.totals.ratings)
        users = int(np.clip(users, *_VALIDATION_USERS))
        return RankingEvaluator(stats, Part.VALIDATION, None, users, relevant_from=self._relevant_from)

    @property
    def _relevant_from(self) -> float | None:
        return None if self.layout.ratings.events else least_relevant(*self._scale(Part.TRAINING))

    def _scale(self, part: Part) -> tuple[float, float]:
        totals, columns = self.stats(part).totals, self.side_data.columns
        return (
            totals.low if columns.min_rating is None else columns.min_rating,
            totals.high if columns.max_rating is None else columns.max_rating,
        )

    def is_newer(self, part: Part) -> bool:
        """Whether most of a held-out part came after all the training pairs, which must have times."""
        count = partial(_count_newer, part, self.data(Part.TRAINING).sample.newest)
        return 2 * self.exchange.sweep(Side.USER, count).sums["newer"] > self.layout.sizes[part]

    def _hold_out(self, part: Part) -> "Trainer":
        """A trainer with a tenth of the part as its validation: the newest, if there are times."""
        data = self.data(part)
        return Trainer(hold_out(self.layout, part, data.sample), self.side_data, data.attributes)

    def problem(self, part: Part, method: Method, propensities: Propensities) -> tuple[Problem, Weighting]:
        stats, with_given = self.stats(part), "weight" in self.layout.ratings.frame.columns
        ratings, weighting = weigh(stats, propensities, method.settings, method.tempers_weights, with_given)

        def validate(factors: Factors) -> Validation | None:
            is_held_out = part is Part.TRAINING and self.layout.sizes[Part.VALIDATION]
            return self._validator(method, propensities).score(factors) if is_held_out else None

        return Problem(
            self.data(part), ratings, method.predictor(ratings, *self._scale(part)), validate
        ), weighting

    def fit(
        self,
        part: Part,
        settings: ModelSettings,
        earlier: Factors | None = None,
        watch: Callable[[Fit], None] = lambda _: None,
        resumed: loop.Resumed | None = None,
    ) -> Fit:
        """Train on a part, from `earlier` factors if given. Validation ratings decide when to stop."""
        method = method_for(settings)
        earlier, done = (resumed.factors, len(resumed.iterations)) if resumed else (earlier, 0)
        if earlier and (earlier.predictor.layout, earlier.predictor.is_implicit) != (
            method.layout,
            settings.implicit_prefs,
        ):
            kind = (
                "implicit"
                if earlier.predictor.is_implicit
                else "biassvd"
                if earlier.predictor.biased
                else "lfm"
            )
            raise InputError(
                f"A warm start needs the earlier model's kind and rank: {kind}, {earlier.predictor.rank}."
            )
        method, max_iter = self._searched(part, method, earlier)
        propensities = self.propensities(part, method.settings)
        problem, weighting = self.problem(part, method, propensities)
        steps = method.iterate(problem, earlier, done)
        if self.side_data.random_validation:
            steps = map(_uncorrected, steps)
        fit = partial(Fit, method, problem, propensities, weighting)
        factors, history = loop.run(
            steps, method.metric, max_iter, settings.tol, lambda *now: watch(fit(*now)), resumed
        )
        searched = {name: getattr(method.settings, name) for name in method.ladders()}
        return _with_cold_rows(fit(replace(method.finish(problem, factors), searched=searched), history))

    def refit_on_all(self, measured: Fit, start: Factors | None) -> Fit:
        """The `measured` fit, which began at `start`, with the held-out ratings learned too.

        Nothing is left to check it on, so it goes only where validation error has been seen to be good.
        If that error had levelled off, a few more iterations are safe. If not, the same number are run
        from the same start, since further ones could overfit.
        """
        iterations = measured.history.kept
        if measured.history.has_levelled_off(_FINAL_ITERATIONS):
            start, iterations = measured.factors, min(iterations, _FINAL_ITERATIONS)
        return self.fit(Part.ALL, measured.method.settings.changed(max_iter=iterations, tol=0), start)

    def _searched(self, part: Part, method: Method, earlier: Factors | None) -> tuple[Method, int]:
        """The method with the settings that it searches filled in, and the most iterations to run."""
        settings = method.settings
        ladders = {name: each for name, each in method.ladders().items() if getattr(settings, name) is None}
        if earlier and ladders.keys() <= earlier.searched.keys():
            return method_for(
                settings.changed(**{name: earlier.searched[name] for name in ladders})
            ), settings.max_iter
        if not ladders:
            return method, settings.max_iter
        inner = (
            self if part is Part.TRAINING and self.layout.sizes[Part.VALIDATION] else self.holding_out(part)
        )
        if not inner.layout.sizes[Part.TRAINING]:
            inner = self  # There are too few pairs to hold any out, so nothing will be measured.
        inner_part = part if inner is self else Part.TRAINING

        start: Factors | None = None

        def trial(values: dict[str, float]) -> float | None:
            """Every trial continues the first one's first iteration, so none gains by coming later."""
            nonlocal start
            tried = method_for(settings.changed(**values))
            problem, _ = inner.problem(inner_part, tried, inner.propensities(inner_part, tried.settings))
            steps = tried.iterate(replace(problem, validate=lambda _: None), start, 0)
            start = start or next(steps).factors
            found = problem.validate(next(itertools.islice(steps, _TRIAL_ITERATIONS - 1, None)).factors)
            log.debug("Trial %s: %s", values, found)
            return found and method.metric.cost(found.matched)

        settings = settings.changed(**climb(ladders, trial))
        if inner is self or earlier:
            return method_for(settings), settings.max_iter
        # Stopping early helps as a penalty does, and the fit itself has nothing held out to stop it.
        whole = inner.fit(Part.TRAINING, settings)
        inner.searched_factors, costs = whole.factors, [each.cost or 0.0 for each in whole.history.iterations]
        good = [cost <= min(costs) + LEAST_GAIN * abs(min(costs)) for cost in costs]
        return method_for(settings), good.index(True) + 1 if settings.tol and any(
            costs
        ) else settings.max_iter

    def _validator(self, method: Method, propensities: Propensities) -> Evaluator:
        if self.layout.ratings.events:
            return self.list_validator
        if (key := (id(propensities), method.estimator)) not in self._validators:
            self._validators[key] = self.evaluator(Part.VALIDATION, propensities, method.estimator)
        return self._validators[key]

    def _estimate(self, part: Part, settings: PropensitySettings) -> Propensities:
        data = self.data(part)
        return estimate_propensities(data.stats, settings, data.attributes, self.side_data.random_ratings)


def baselines(method: Method, problem: Problem) -> dict[str, Factors]:
    """For ratings, a biases-only model under the same weights, with penalties that it learns for itself."""
    return (
        {}
        if method.settings.implicit_prefs
        else {"biases": biases_only(problem, False, _BASELINE_ITERATIONS)}
    )


def _with_cold_rows(fit: Fit) -> Fit:
    data, state, effects = fit.problem.data, list(fit.factors.state), {}
    for side, attributes in data.attributes.items() if fit.method.uses_attributes else ():
        known = {**attributes, **data.stats.counts(side), **fit.factors.vectors(side)}
        known |= data.singular.state[side] if fit.method.uses_selection else {}
        effects[side] = fit_effects(data.stats.exchange, side, known, fit.factors.predictor.biased)
        state[side] = state[side] | with_effects(data.stats.exchange, side, known, effects[side])
    return replace(fit, factors=replace(fit.factors, state=(state[0], state[1])), effects=effects)


def _count_newer(part: Part, newest: float, block: Block, *_: RowState) -> tuple[Arrays, Sums]:
    return {}, {"newer": int((block.times[block.pairs(part).positions] >= newest).sum())}


def _uncorrected(step: loop.Iteration) -> loop.Iteration:
    return step._replace(
        validation=step.validation and step.validation._replace(matched=step.validation.plain)
    )


@contextmanager
def open_trainer(
    ratings: Ratings,
    settings: ModelSettings,
    side_data: SideData,
    earlier: FactorModel | None = None,
    scale: Scale | None = _TRAINING_SCALE,
) -> Iterator[Trainer]:
    """Lay the ratings out for fits with these settings. `earlier` is a model that will be attached."""
    method, extra_ids = method_for(settings), {}
    for side, table in side_data.attributes.items():
        extra_ids[side] = table.frame.select("id")
        check_ids(
            extra_ids[side], ratings.frame.select(side.label), side, f"The table of {side.label} attributes"
        )
    floats = method.row_floats(max((len(each.features) for each in side_data.attributes.values()), default=0))
    table_rows = tuple(side.rows for side in earlier.summary.sides) if earlier else (0, 0)
    links = (MOST_HISTORY, MOST_NEIGHBOURS) if settings.is_untuned else (0, 0)
    requirements = Requirements(
        settings.exchange, 4 * floats, method.blocks, settings.checkpoint_dir, table_rows, links
    )
    with lay_out(ratings, requirements, settings.seed, extra_ids, scale) as layout:
        yield Trainer(layout, side_data)
