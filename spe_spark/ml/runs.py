"""A folder of training runs: finding the published one, publishing another, and pruning.

A run is written under `.work` and moved to its name; metrics.json marks it as finished. LATEST changes
last, in one step. So a killed or concurrent job never touches the run that LATEST names.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from spe_spark.errors import InputError, SpeSparkError
from spe_spark.ml.model import DebiasedMFModel
from spe_spark.runtime.files import Files

FORMAT_VERSION = 1
_MARK = "_SPE_SPARK_RUN"
_COPYING_SECONDS = 600


@dataclass(frozen=True)
class Run:
    spark: SparkSession
    folder: str
    metrics: dict[str, Any]

    @property
    def id(self) -> str:
        return self.metrics["run_id"]

    def model(self, name: str = "model") -> DebiasedMFModel:
        """`model` is the published one. `measured` is the one before it saw the run's own held-out split."""
        return DebiasedMFModel.read().session(self.spark).load(f"{self.folder}/{name}", detach=False)

    @property
    def rated(self) -> DataFrame:
        """The run's whole input: `user`, `item`, `rating` and `part`, with `time` and `logged` if it had them."""
        return self.spark.read.parquet(f"{self.folder}/rated").where("rating is not null")


class Runs:
    def __init__(self, spark: SparkSession, folder: str) -> None:
        self._spark, self._files, self.folder = spark, Files(spark), folder.rstrip("/") or "/"
        self.work = f"{self.folder}/.work"

    def finished(self, name: str) -> Run | None:
        folder = f"{self.folder}/{name}".removesuffix("/")
        if not all(self._files.exists(f"{folder}/{file}") for file in (_MARK, "metrics.json")):
            return None
        metrics = json.loads(self._files.read_text(f"{folder}/metrics.json"))
        if metrics["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer spe-spark. Upgrade to read it.")
        return Run(self._spark, folder, metrics)

    def latest(self) -> Run | None:
        path = f"{self.folder}/LATEST"
        if not self._files.exists(path):
            return None
        if run := self.finished(self._files.read_text(path).strip("\ufeff \r\n")):
            return run
        raise InputError(f"{path} does not name a finished run. Write a run's id in it, or delete it.")

    def resolve(self) -> Run:
        """The folder itself if it is a run, else the run that its LATEST names now."""
        if run := self.finished("") or self.latest():
            return run
        raise InputError(f"{self.folder} is not a finished run, and has no LATEST.")

    @contextmanager
    def draft(self, run_id: str) -> Iterator[str]:
        """A private folder to write a run in. It is gone afterwards, as are the folders made just for it."""
        self._target(run_id)
        with self._files.scratch(f"{self.work}/run-") as folder:
            self._files.write(f"{folder}/{_MARK}", "")
            yield folder

    def finish(self, draft: str, metrics: dict[str, Any]) -> Run:
        """Move a draft to its name, unless another job has finished that run meanwhile."""
        if run := self.finished(metrics["run_id"]):
            return run
        files, target = self._files, self._target(metrics["run_id"])
        if files.names(target) and files.idle_seconds(target) < _COPYING_SECONDS:
            raise SpeSparkError(f"Another job may still be writing {target}. Try again in ten minutes.")
        files.delete(target)
        text = json.dumps(metrics, indent=1, allow_nan=False) + "\n"
        if files.renames_atomically(target):
            files.write(f"{draft}/metrics.json", text)
            files.rename(draft, target)
        else:  # An object store copies file by file, so what marks the run as finished must come last.
            files.rename(draft, target)
            files.write(f"{target}/metrics.json", text)
        return Run(self._spark, target, metrics)

    def _target(self, run_id: str) -> str:
        target = f"{self.folder}/{run_id}"
        if run_id == "LATEST" or (self._files.names(target) and not self._files.exists(f"{target}/{_MARK}")):
            raise InputError(f"{target} is not one of our runs. Choose another --run-id.")
        return target

    def publish(self, run: Run) -> bool:
        """Make a run LATEST, unless a run that started later already is."""
        latest = self.latest()
        if latest and latest.metrics["started"] > run.metrics["started"]:
            return False
        self._files.write(f"{self.folder}/LATEST", run.id + "\n")
        return True

    def prune(self, keep: int, current: Run) -> None:
        """Delete the runs older than the newest `keep` that passed the gate, except `current` and LATEST."""
        found = filter(None, map(self.finished, self._files.names(self.folder)))
        ours = [run for run in found if run.folder.endswith("/" + run.id)]  # A renamed copy is the user's.
        passed = sorted(run.metrics["started"] for run in ours if not run.metrics["objections"])
        for run in ours if len(passed) >= keep else ():
            if run.metrics["started"] < passed[-keep] and run.id not in (
                current.id,
                (self.latest() or current).id,
            ):
                self._files.delete(f"{run.folder}/metrics.json")
                self._files.delete(run.folder)
