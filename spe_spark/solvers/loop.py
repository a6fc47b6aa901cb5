"""The training loop that every solver runs in: when to stop, and which iteration to keep."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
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


@dataclass(frozen=True)
class History:
    iterations: list[Progress]
    kept: int
    stopped_by: str


Listener = Callable[[Progress], None]


def run(
    solver: Iterator[Iteration], max_iter: int, tol: float, listener: Listener
) -> tuple[Factors, History]:
    """Iterate until the loss settles or validation error stops falling; with `tol` 0, `max_iter` times."""
    records: list[Progress] = []
    lowest, stopped_by, clock = math.inf, "the iteration limit", time.perf_counter()
    for number, (factors, loss, validation) in enumerate(itertools.islice(solver, max_iter), 1):
        if not all(map(math.isfinite, (loss, *(validation or ())))):
            raise TrainingError(
                f"Training diverged in iteration {number}. With SGD, lower the learning rate; "
                "otherwise raise the penalty or clip the weights."
            )
        plain, matched = validation or (None, None)
        records.append(Progress(number, loss, plain, matched, time.perf_counter() - clock))
        listener(records[-1])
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
