"""The training loop that every solver runs in: when to stop, and which iteration to keep."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spe_spark.errors import TrainingError
from spe_spark.runtime.exchange import Sums
from spe_spark.solvers.factors import Factors

_PATIENCE = 3


class Validation(NamedTuple):
    """RMSE on the validation ratings: plain, and by the estimate that matches the objective."""

    plain: float
    matched: float

    @classmethod
    def of(cls, sums: Sums) -> "Validation | None":
        """From `Predictor.validation_sums`, with the SNIPS estimate under the training weights."""
        count, squares, weight, weighted_squares = sums["validation"]
        return cls(math.sqrt(squares / count), math.sqrt(weighted_squares / weight)) if count else None

    def uncorrected(self) -> "Validation":
        return Validation(self.plain, self.plain)


class Iteration(NamedTuple):
    """What a solver yields. `loss` is per rating."""

    factors: Factors
    loss: float
    validation: Validation | None


@dataclass(frozen=True)
class Progress:
    iteration: int
    loss: float
    validation_rmse: float | None
    matched_validation_rmse: float | None
    seconds: float

    def __str__(self) -> str:
        validation = "" if self.validation_rmse is None else f", validation RMSE {self.validation_rmse:.4f}"
        return f"iteration {self.iteration}: loss {self.loss:.5g}{validation}"


@dataclass(frozen=True)
class History:
    iterations: list[Progress]
    kept: int
    stopped_by: str


def run(
    solver: Iterator[Iteration],
    max_iter: int,
    tol: float,
    watch: Callable[[Factors, History], None],
    done: Sequence[Progress] = (),
) -> tuple[Factors, History]:
    """Iterate until the loss settles or validation error stops falling; with `tol` 0, `max_iter` times.

    `done` are the iterations that led to the solver's start, when a job resumes.
    """
    records = list(done[: max_iter - 1])
    lowest, stopped_by, clock = math.inf, "the iteration limit", time.perf_counter()
    for number, (factors, loss, validation) in zip(
        range(len(records) + 1, max_iter + 1), solver, strict=False
    ):
        if not all(map(math.isfinite, (loss, *(validation or ())))):
            raise TrainingError(
                f"Training diverged in iteration {number}. With SGD, lower the learning rate; "
                "otherwise raise the penalty or clip the weights."
            )
        plain, matched = validation or (None, None)
        records.append(Progress(number, loss, plain, matched, time.perf_counter() - clock))
        watch(factors, History(records, number, ""))
        clock = time.perf_counter()

        if matched is None or not tol or matched < lowest:
            best, kept, lowest = factors, number, matched or 0.0
        if number - kept >= _PATIENCE:
            stopped_by = "validation error"
            break
        recent = [record.loss for record in records[-3:]]  # Three, since a loss that turns is still moving.
        if tol and len(recent) == 3 and max(recent) - min(recent) <= 2 * tol * abs(loss):
            stopped_by = "convergence"
            break
    return best, History(records, kept, stopped_by)
