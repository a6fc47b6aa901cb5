"""The training job: read, split, fit, measure, refit on everything, and publish."""

import logging
import uuid
from contextlib import ExitStack
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pyspark.sql import SparkSession

from spe_spark.cli import inputs
from spe_spark.cli.console import Console
from spe_spark.cli.warm_start import earlier_run, unseeing_model
from spe_spark.data.audit import audit
from spe_spark.data.reading import read_ratings
from spe_spark.data.split import split
from spe_spark.errors import GateError
from spe_spark.evaluation import accuracy, gate
from spe_spark.ml.exporting import export
from spe_spark.ml.model import DebiasedMFModel
from spe_spark.ml.resuming import Checkpoint, fingerprint
from spe_spark.ml.runs import FORMAT_VERSION, Runs
from spe_spark.ml.training import Fit, Trainer, open_trainer
from spe_spark.propensity.diagnostics import diagnose
from spe_spark.reports import run_report, summaries
from spe_spark.runtime.block import Part
from spe_spark.runtime.files import Files
from spe_spark.settings.jobs import TrainJob
from spe_spark.settings.model import ModelSettings
from spe_spark.settings.split import SplitSettings

log = logging.getLogger(__name__)

_FINAL_ITERATIONS = 5


def run(spark: SparkSession, job: TrainJob, console: Console) -> str:
    runs, started = Runs(spark, job.output), datetime.now(UTC)
    run_id = job.run_id or f"{started:%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:6]}"
    if finished := runs.finished(run_id):
        log.info("Run %s has finished already, so nothing is trained", run_id)
    else:
        previous = runs.latest()
        with runs.draft(run_id) as draft:
            found, checkpoint = _train(spark, job, console, draft, job.checkpoint_dir or runs.work)
            metrics = {
                "format_version": FORMAT_VERSION,
                "run_id": run_id,
                "started": started.isoformat(timespec="microseconds"),
                **found,
                "previous": previous and summaries.headline(previous.metrics),
                "objections": gate.objections(found, previous.metrics if previous else None, job),
                "seconds": console.seconds,
                "settings": job.shown(),
            }
            Files(spark).write(f"{draft}/report.html", run_report.render(metrics))
            finished = runs.finish(draft, metrics)
            checkpoint.delete()
    if objections := finished.metrics["objections"]:
        raise GateError(
            f"The model is kept in {finished.folder}, but is not made LATEST. {' '.join(objections)}"
        )
    published = runs.publish(finished)
    if job.keep_runs:
        runs.prune(job.keep_runs, finished)
    return summaries.training(finished.metrics, finished.folder, published)


def _train(
    spark: SparkSession, job: TrainJob, console: Console, draft: str, checkpoints: str
) -> tuple[dict[str, Any], Checkpoint]:
    own_split, logged = not (job.validation or job.test), job.propensity == "column"
    settings = ModelSettings.part_of(job).changed(checkpoint_dir=job.checkpoint_dir or draft)
    splitting = SplitSettings.part_of(job).model_dump() | {"seed": job.seed} if own_split else None
    source = earlier_run(spark, job, splitting)
    with ExitStack() as stack:
        with console.stage("Reading"):
            main = read_ratings(spark, job.input, job, logged)
            files = inputs.read_held_out_files(spark, job, logged)
            uncorrected = {part for part, file in files.items() if not file.corrected}
            extras = inputs.read_extras(spark, job, Part.VALIDATION in uncorrected)
            parted = (
                split(main.frame, job, job.seed) if own_split else inputs.in_part(main.frame, Part.TRAINING)
            )
            # Training reads this copy, so the input is parsed once and cannot change under the run.
            parted.write.parquet(f"{draft}/rated")
            parted = spark.read.schema(parted.schema).parquet(f"{draft}/rated")
            ratings = inputs.pool(main, parted, files)
            earlier = unseeing_model(source, ratings.frame, splitting) if source else None
        with console.stage("Laying out blocks"):
            trainer = stack.enter_context(open_trainer(ratings, settings, extras, earlier))
            layout = trainer.layout
            data = audit(layout, trainer.census(Part.ALL if own_split else Part.TRAINING))
            if layout.rejected:
                inputs.stacked([main.rejects, *(file.ratings.rejects for file in files.values())]).write.json(
                    f"{draft}/rejects"
                )
        # With a handful of ratings, the split may leave none to train on.
        part = Part.TRAINING if layout.sizes[Part.TRAINING] else Part.ALL
        shaping = settings.model_dump(exclude={"checkpoint_dir", "exchange", "blocks"})
        identity = fingerprint(data["fingerprint"], shaping, extras.identity(), job.warm_start)
        checkpoint = Checkpoint(trainer, checkpoints, job.run_id, identity, job.checkpoint_seconds)
        with console.steps("Training", job.max_iter) as advance:

            def watch(fit: Fit) -> None:
                checkpoint.save_if_due(fit)
                advance(str(fit.history.iterations[-1]))

            resumed = checkpoint.load()
            start = earlier.factors(layout.exchange) if earlier and not resumed else None
            fit = trainer.fit(part, settings, start, watch, resumed)
        with console.stage("Measuring"):
            metrics = {"data": data, "split": splitting} | _measure(trainer, fit, uncorrected)
        final = fit
        if own_split and part is Part.TRAINING:
            with console.stage("Training on every rating"):
                brief = settings.changed(max_iter=min(job.max_iter, _FINAL_ITERATIONS), tol=0)
                final = trainer.fit(Part.ALL, brief, fit.factors)
        with console.stage("Saving"):
            for name, each in {"model": final, "measured": fit}.items() if own_split else [("model", final)]:
                DebiasedMFModel(export(trainer, each, True)).write().save(f"{draft}/{name}")
    return metrics, checkpoint


def _measure(trainer: Trainer, fit: Fit, uncorrected: set[Part]) -> dict[str, Any]:
    diagnostics = diagnose(fit.ratings, fit.estimate, fit.weighting)
    log.info("%s", diagnostics.statement)
    metrics: dict[str, Any] = {"validation": None, "test": None, "propensity": asdict(diagnostics)}
    parts = [part for part in (Part.VALIDATION, Part.TEST) if trainer.layout.sizes[part]]
    if parts and fit.ratings.census.part is Part.TRAINING:
        models = {accuracy.MODEL: fit.factors, "biases": trainer.baseline(fit.ratings)}
        for part in parts:
            estimate = None if part in uncorrected else fit.estimate
            section = accuracy.measure(
                accuracy.held_out(trainer.layout, fit.ratings.census, estimate, part), models
            )
            matching = accuracy.matching_estimator(estimate, fit.settings.objective)
            metrics[part.name.lower()] = section | {"matching_estimator": matching}
    return metrics | {
        "training": asdict(fit.history)
        | {"exchange": trainer.exchange.name, "blocks": trainer.exchange.blocks}
    }
