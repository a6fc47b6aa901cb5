"""The comparing job."""

import csv
import io
import itertools
import json
from dataclasses import asdict

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from spe_spark.cli import inputs
from spe_spark.cli.console import Console
from spe_spark.data.audit import audit
from spe_spark.data.reading import read_ratings
from spe_spark.data.split import split
from spe_spark.errors import InputError
from spe_spark.experiments.comparison import Judges, Standing, compare_on_split, standings
from spe_spark.experiments.journal import Journal
from spe_spark.experiments.methods import Method
from spe_spark.ml.resuming import fingerprint
from spe_spark.ml.training import open_trainer
from spe_spark.reports import figures
from spe_spark.reports.summaries import table
from spe_spark.runtime.block import Part
from spe_spark.runtime.files import Files
from spe_spark.settings.jobs import CompareJob
from spe_spark.settings.model import ModelSettings

_TRUSTED = ("column", "naive-bayes", "logistic")  # SPE and `marginal` are too crude to judge others by.
_CARRIED = ("user_attributes", "item_attributes", "random_ratings", "propensity_col")


def run(spark: SparkSession, job: CompareJob, console: Console) -> str:
    files, shared = Files(spark), ModelSettings.part_of(job)
    if chosen := job.model_fields_set & {"model", "propensity", "objective", "solver"}:
        raise InputError(
            f"In a comparison, {min(chosen)} is part of each method's name, as in --methods lfm lfm-spe."
        )
    methods = [Method.named(name, shared) for name in dict.fromkeys(job.methods)]
    used = {method.settings.propensity for method in methods}
    judge = next((name for name in _TRUSTED if name in used), "none") if job.judge == "auto" else job.judge
    with files.scratch(f"{job.output}/.probe"):
        pass
    journal, logged = Journal(files, job.output), "column" in used | {judge}

    main = read_ratings(spark, job.input, job, logged)
    held = inputs.read_held_out_files(spark, job, logged)
    uncorrected = {part for part, file in held.items() if not file.corrected}
    extras = inputs.read_extras(spark, job, Part.VALIDATION in uncorrected or job.tune_by == "plain")
    # SGD needs its own grid, which suits the others too.
    demanding = max(
        (method.settings for method in methods),
        key=lambda each: (each.solver == "sgd", each.learns_priors, each.rank),
    )
    by_seed = []
    for seed in range(job.seed, job.seed + job.seeds):
        parted = split(main.frame, job, seed)
        parted = parted.withColumn(
            "part",
            F.when(F.col("part").isin([part.code for part in held]), 0)
            .otherwise(F.col("part"))
            .cast("tinyint"),
        )
        with (
            console.steps(f"Seed {seed}", len(methods) * (job.trials + 1)) as note,
            open_trainer(inputs.pool(main, parted, held), demanding.changed(seed=seed), extras) as trainer,
        ):
            data = audit(trainer.layout, trainer.census(Part.TRAINING))["fingerprint"]
            journal.require(
                f"{seed}",
                fingerprint(
                    data,
                    judge,
                    methods[0].name,
                    job.model_dump(mode="json", exclude={"methods", "seeds", "output"}),
                ),
            )
            estimate = trainer.estimate(Part.TRAINING, shared.changed(propensity=judge))
            judges: Judges = {
                part: None if part in uncorrected else estimate for part in (Part.VALIDATION, Part.TEST)
            }
            seeded = [Method.named(method.name, shared.changed(seed=seed)) for method in methods]
            by_seed.append(compare_on_split(trainer, seeded, judges, job.trials, journal, note))

    results = standings([method.name for method in methods], by_seed)
    measure = "test RMSE" if judge == "none" or Part.TEST in uncorrected else f"test RMSE (SNIPS, {judge})"
    winner = min(results, key=lambda each: each.validation)
    text = _markdown(results, winner, measure, judge, job)
    settings = (
        methods[results.index(winner)]
        .settings.changed(**winner.params)
        .model_dump(exclude_unset=True, exclude_none=True)
    )
    settings |= job.model_dump(include=set(_CARRIED), exclude_none=True)
    files.write(
        f"{job.output}/winner.toml",
        "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in settings.items()),
    )
    files.write(f"{job.output}/results.md", text + "\n")
    files.write(f"{job.output}/results.csv", _csv(results))
    gaps = {each.method: (each.difference, each.margin) for each in results}
    files.write(f"{job.output}/differences.png", figures.differences(gaps, results[0].method, measure))
    if progress := {
        each.method: list(itertools.accumulate(each.trials, min)) for each in results if each.trials
    }:
        files.write(
            f"{job.output}/tuning.png",
            figures.curves({"Best validation RMSE": progress}, range(1, job.trials + 1), "trial"),
        )
    return f"{text}\n\nThe table, charts and winner.toml are in {job.output}."


def _markdown(results: list[Standing], winner: Standing, measure: str, judge: str, job: CompareJob) -> str:
    rows = [
        ["Method", "Validation", "Test RMSE", "Test MAE", f"Difference in {measure}, 95% interval", "Verdict"]
    ]
    for each in results:
        paired = (
            ["", "reference"]
            if each is results[0]
            else [f"{each.difference:+.4f} ± {each.margin:.4f}", each.verdict]
        )
        rows.append([each.method, f"{each.validation:.4f}", f"{each.rmse:.4f}", f"{each.mae:.4f}", *paired])
    lines = [
        table(rows),
        "",
        f"Means over {job.seeds} seeds. Best on validation (propensity {judge}): {winner.method}.",
    ]
    if judge == "none" and not (job.test and job.random_held_out):
        lines.append("Unless the test pairs were drawn at random, this shows accuracy and not debiasing.")
    return "\n".join(lines)


def _csv(results: list[Standing]) -> str:
    """A method's name starts with a letter, so no cell can run as a formula."""
    rows = [asdict(each) | {"params": json.dumps(each.params), "verdict": each.verdict} for each in results]
    sink = io.StringIO()
    writer = csv.DictWriter(sink, [name for name in rows[0] if name != "trials"], extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return sink.getvalue()
