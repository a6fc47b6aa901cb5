"""The training loop that every method runs in: when to stop, and which iteration to keep."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from spe_spark.errors import DivergenceError
from spe_spark.methods.factors import Factors
from spe_spark.methods.validation import Metric, Validation

_PATIENCE = 5  # Weighted validation error can rise for three iterations and then go on falling.
_MOVEMENT_TO_COME = 20  # Later steps go the same way, and add up to about the root of this times the last.
_LEVEL = 0.002  # A loss this small is a fraction of what learning the held-out ratings gains.


class Iteration(NamedTuple):
    """What a method yields. `loss` is per rating.

    `movement` is the mean squared change in the predictions, as a share of their squared error, where known.
    """

    factors: Factors
    loss: float
    validation: Validation | None
    movement: float | None = None


@dataclass(frozen=True)
class Progress:
    iteration: int
    loss: float
    metric: Metric
    validation: float | None
    matched_validation: float | None
    seconds: float

    @property
    def validation_rmse(self) -> float | None:
        return self.validation if self.metric is Metric.RMSE else None

    @property
    def cost(self) -> float | None:
        return None if self.matched_validation is None else self.metric.cost(self.matched_validation)

    def __str__(self) -> str:
        validation = (
            "" if self.validation is None else f", validation {self.metric.name} {self.validation:.4f}"
        )
        return f"iteration {self.iteration}: loss {self.loss:.5g}{validation}"

    def to_json(self) -> dict[str, Any]:
        key = f"validation_{self.metric.value}"
        figures = {key: self.validation, f"matched_{key}": self.matched_validation}
        return {"iteration": self.iteration, "loss": self.loss, **figures, "seconds": self.seconds}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        (metric,) = (each for each in Metric if f"validation_{each.value}" in saved)
        key = f"validation_{metric.value}"
        return cls(
            saved["iteration"], saved["loss"], metric, saved[key], saved[f"matched_{key}"], saved["seconds"]
        )


@dataclass(frozen=True)
class History:
    iterations: list[Progress]
    kept: int
    stopped_by: str

    def has_levelled_off(self, iterations: int) -> bool:
        """Whether validation stayed near the kept iteration's throughout the last `iterations`."""
        if (kept := self.iterations[self.kept - 1].cost) is None:
            return self.stopped_by == "convergence"
        recent = [each.cost or 0.0 for each in self.iterations[-iterations:]]
        return len(recent) == iterations and max(recent) <= kept + _LEVEL * abs(kept)


class Resumed(NamedTuple):
    """Where an interrupted fit stood: its best factors, and the iterations that led to them."""

    factors: Factors
    iterations: list[Progress]


def run(
    steps: Iterator[Iteration],
    metric: Metric,
    max_iter: int,
    tol: float,
    watch: Callable[[Factors, History], None],
    resumed: Resumed | None = None,
) -> tuple[Factors, History]:
    """Iterate until the loss settles or validation stops improving; with `tol` 0, `max_iter` times.

    `watch` is shown the best factors so far after each iteration.
    """
    best, records = (resumed.factors, list(resumed.iterations)) if resumed else (None, [])
    kept, movement = len(records), None
    while not (stopped_by := _reason_to_stop(records, kept, movement, max_iter, tol)):
        number, clock = len(records) + 1, time.perf_counter()
        factors, loss, validation, movement = next(steps)
        if not all(map(math.isfinite, (loss, *(validation or ())))):
            raise DivergenceError(
                f"Training diverged in iteration {number}. With SGD, lower the learning rate; "
                "otherwise raise the penalty or clip the weights."
            )
        plain, matched = validation or (None, None)
        records.append(Progress(number, loss, metric, plain, matched, time.perf_counter() - clock))
        cost, lowest = records[-1].cost, records[kept - 1].cost
        if best is None or not tol or cost is None or lowest is None or cost < lowest:
            best, kept = factors, number
        watch(best, History(records, kept, ""))
    assert best
    return best, History(records, kept, stopped_by)


def _reason_to_stop(
    records: list[Progress], kept: int, movement: float | None, max_iter: int, tol: float
) -> str | None:
    if len(records) - kept >= _PATIENCE:
        return "validation error" if records[-1].metric is Metric.RMSE else "validation NDCG"
    if tol and movement is not None and _MOVEMENT_TO_COME * movement <= tol:
        return "convergence"
    recent = [record.loss for record in records[-3:]]  # Three, since a loss that turns is still moving.
    if tol and len(recent) == 3 and max(recent) - min(recent) <= 2 * tol * abs(recent[-1]):
        return "convergence"
    return "the iteration limit" if len(records) >= max_iter else None
