"""Fits and scoring through the Python API, ours and MLlib's in turn in one session."""

import statistics
import time
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyspark.ml import Pipeline
from pyspark.ml.feature import StringIndexer
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spe_spark import DebiasedMF
from spe_spark.data.simulator import simulate
from spe_spark.data.split import split
from spe_spark.settings.simulation import SimulationSettings
from spe_spark.settings.split import SplitSettings

PENALTIES = (0.02, 0.05, 0.1)
ITERATIONS = 10


class Row(NamedTuple):
    work: str
    ours: float
    theirs: float | None
    note: str = ""


class Fitted(NamedTuple):
    """`mean` is what must be added to the model's predictions."""

    seconds: float
    model: Any
    mean: float = 0.0


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


class Contest:
    """One simulated data set, written as Parquet, and each side's best settings for it."""

    def __init__(
        self, spark: SparkSession, folder: Path, users: int, items: int, ratings: int, text: bool = False
    ) -> None:
        self.spark, self.folder, self.text = spark, folder / f"{users}-{items}-{ratings}-{text}", text
        self.ours, self.theirs = cache(self._ours), cache(self._theirs)
        if not (self.folder / "_SUCCESS").exists():
            settings = SimulationSettings(users=users, items=items, ratings=round(ratings / 0.96), rank=10)
            frame = simulate(settings)[0].frame(spark).drop("propensity")
            if text:
                frame = frame.withColumns(
                    {side: F.format_string(side + "-%09d", side) for side in ("user", "item")}
                )
            parted = split(frame, SplitSettings(validation_share=0.02, test_share=0.02), 0)
            # Logs arrive in time order, not grouped by user.
            mixed = parted.repartition(4, "user", "item").sortWithinPartitions("part", F.hash("item", "user"))
            mixed.write.mode("overwrite").partitionBy("part").parquet(str(self.folder))

    def read(self, part: int = 0) -> DataFrame:
        return self.spark.read.parquet(str(self.folder / f"part={part}"))

    def rmse(self, fitted: Fitted, part: int = 2) -> float:
        """Both sides get clipping, and the mean for what they do not know."""
        prediction = F.nanvl("prediction", F.lit(0.0)) + fitted.mean
        error = F.least(F.greatest(prediction, F.lit(1.0)), F.lit(5.0)) - F.col("rating")
        return fitted.model.transform(self.read(part)).agg(F.sqrt(F.avg(error * error))).collect()[0][0]

    def _ours(self, repeat: int = 0, **params: Any) -> Fitted:
        return Fitted(*timed(lambda: DebiasedMF(**params).fit(self.read())))

    def _theirs(self, rank: int, penalty: float, blocks: int, iterations: int = ITERATIONS) -> Fitted:
        def fit() -> tuple[Any, float]:
            ratings = self.read()
            mean = ratings.agg(F.avg("rating")).collect()[0][0]
            centred = ratings.withColumn("rating", F.col("rating") - mean)
            als = ALS(rank=rank, maxIter=iterations, regParam=penalty, seed=0).setNumBlocks(blocks)
            if not self.text:
                return als.fit(centred), mean
            indexer = StringIndexer(inputCols=["user", "item"], outputCols=["u", "i"], handleInvalid="keep")
            return Pipeline(stages=[indexer, als.setUserCol("u").setItemCol("i")]).fit(centred), mean

        seconds, (model, mean) = timed(fit)
        return Fitted(seconds, model, mean)

    def fixed(self, rank: int, penalty: float, exchange: str, repeat: int = 0) -> Fitted:
        return self.ours(repeat, rank=rank, regParam=penalty, maxIter=ITERATIONS, tol=0, exchange=exchange)

    @cached_property
    def trials(self) -> dict[tuple[float, int], Fitted]:
        """The penalty does not change MLlib's time, nor the block count its error, so three fits try both."""
        cores = self.spark.sparkContext.defaultParallelism
        return {
            pair: self.theirs(20, *pair)
            for pair in zip(PENALTIES, (4 * cores, 2 * cores, cores), strict=True)
        }

    @cached_property
    def their_best(self) -> tuple[float, int]:
        penalty = min(self.trials, key=lambda pair: self.rmse(self.trials[pair], 1))[0]
        return penalty, min(self.trials, key=lambda pair: self.trials[pair].seconds)[1]

    @cached_property
    def our_penalty(self) -> float:
        return min(PENALTIES, key=lambda penalty: self.rmse(self.fixed(20, penalty, "broadcast"), 1))

    def their_fit(self, rank: int) -> Fitted:
        if rank != 20:
            return self.theirs(rank, *self.their_best)
        best = next(fitted for (penalty, _), fitted in self.trials.items() if penalty == self.their_best[0])
        return best._replace(seconds=min(fitted.seconds for fitted in self.trials.values()))

    def against_mllib(self, work: str, ours: list[Fitted], rank: int = 20) -> Row:
        theirs = self.their_fit(rank)
        note = f"RMSE {self.rmse(ours[0]):.4f} against {self.rmse(theirs):.4f}"
        return Row(work, statistics.median(each.seconds for each in ours), theirs.seconds, note)

    def fit(self, rank: int, exchange: str, repeats: int = 3) -> Row:
        ours = [self.fixed(rank, self.our_penalty, exchange, repeat) for repeat in range(repeats)]
        return self.against_mllib(f"Fit, {'sparse, ' * self.text}rank {rank}, `{exchange}`", ours, rank)

    def fit_in_blocks(self, blocks: int) -> Row:
        """Both sides with as many blocks as a cluster would need."""
        ours = self.ours(
            regParam=self.our_penalty, maxIter=ITERATIONS, tol=0, exchange="routed", blocks=blocks
        )
        theirs = self.theirs(20, self.their_best[0], blocks)
        note = f"RMSE {self.rmse(ours):.4f} against {self.rmse(theirs):.4f}"
        return Row(f"Fit, rank 20, `routed`, both at {blocks} blocks", ours.seconds, theirs.seconds, note)

    def variant(self, work: str, **params: Any) -> Row:
        return self.against_mllib(work, [self.ours(exchange="broadcast", **params)])

    def cmfrec(self, rank: int) -> Row:
        """The single-machine reference: the same biases and penalty, unweighted, by conjugate gradient."""
        from cmfrec import CMF

        cores, columns = self.spark.sparkContext.defaultParallelism, ["UserId", "ItemId", "Rating"]
        model = CMF(rank, self.our_penalty, niter=ITERATIONS, scale_lam=True, nthreads=cores, verbose=False)
        seconds, _ = timed(
            lambda: model.fit(pd.read_parquet(self.folder / "part=0").set_axis(columns, axis=1))
        )
        test = pd.read_parquet(self.folder / "part=2")
        errors = model.predict(test["user"], test["item"]).clip(1, 5) - test["rating"]
        ours = self.fixed(rank, self.our_penalty, "broadcast")
        note = f"RMSE {self.rmse(ours):.4f} against {(errors**2).mean() ** 0.5:.4f}"
        return Row(f"Fit, rank {rank}, `broadcast`, against cmfrec", ours.seconds, seconds, note)

    def top_ten(self, gamma: float, compared: bool = True) -> Row:
        model = (
            self.ours(regParam=0.05, maxIter=3, gamma=1.0, exchange="broadcast").model.copy().setGamma(gamma)
        )
        ours = min(
            timed(lambda: drain(model.recommendForAllUsers(10, exclude=self.read())))[0] for _ in range(2)
        )
        work = f"Top-10 for all users, rated items left out, by {'the blend' if gamma else 'rating'}"
        return Row(work, ours, self._their_top_ten if compared else None)

    @cached_property
    def _their_top_ten(self) -> float:
        return min(
            timed(lambda: drain(self.their_fit(20).model.recommendForAllUsers(10)))[0] for _ in range(2)
        )

    def transform(self) -> Row:
        models = self.fixed(20, self.our_penalty, "broadcast").model, self.their_fit(20).model
        ours, theirs = (
            min(timed(lambda m=model: drain(m.transform(self.read())))[0] for _ in range(2))
            for model in models
        )
        return Row("`transform` of the training pairs", ours, theirs)

    def warm_up(self) -> None:
        """Compile Numba's and the JVM's code for both sides, as in any process that has run for a while."""
        self.theirs(20, 0.1, 2, 3)
        self.ours(exchange="broadcast", maxIter=2)
        self.ours(exchange="routed", maxIter=2, regParam=0.1)
