"""Choosing the model that tonight's training starts from. It must not have seen tonight's held-out ratings."""

import logging
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spe_spark.errors import InputError
from spe_spark.ml.runs import Run, Runs
from spe_spark.runtime.block import Part
from spe_spark.runtime.files import Files
from spe_spark.scoring.trained import Trained
from spe_spark.settings.jobs import TrainJob

log = logging.getLogger(__name__)

Splitting = dict[str, Any] | None
"""The settings of the job's own split, or None if its held-out ratings come in files."""


def earlier_run(spark: SparkSession, job: TrainJob, splitting: Splitting) -> Run | None:
    if not job.warm_start:
        return None
    runs, files = Runs(spark, job.warm_start), Files(spark)
    if files.absolute(job.warm_start) == files.absolute(job.output) and not runs.latest():
        log.info("There is no earlier run yet, so this one starts cold")
        return None
    run = runs.resolve()
    if splitting and run.metrics["split"] != splitting:
        raise InputError(
            f"Run {run.id} was not split as this one would be, so it has seen this run's test ratings. "
            "Use its --seed and split settings, or leave out --warm-start once."
        )
    return run


def unseeing_model(run: Run, tonight: DataFrame, splitting: Splitting) -> Trained | None:
    """The run's model, or None if it was trained on pairs that are now only held out."""
    if not splitting or splitting["split"] != "random":  # The same random split never moves a pair.
        pair, trains = ["user", "item"], F.col("part") == Part.TRAINING.code
        seen, held, kept = (
            frame.select(*(F.col(name).cast("string") for name in pair))
            for frame in (
                run.rated.where(trains | (not splitting)),
                tonight.where(~trains),
                tonight.where(trains),
            )
        )
        if not held.join(seen, pair, "left_semi").join(kept, pair, "left_anti").isEmpty():
            log.warning(
                "Run %s was trained on ratings that are now held out, so this one starts cold.", run.id
            )
            return None
    log.info("Starting from run %s", run.id)
    return run.model("measured" if splitting else "model").trained
