"""A folder of training runs: finding the published one, publishing another, and pruning.

A run is written under `.work`, moved to its name, and marked finished by metrics.json. LATEST changes
last, in one step. So a killed or concurrent job never touches the run that LATEST names.
"""

import json
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from spe_spark.errors import InputError
from spe_spark.ml.model import DebiasedMFModel
from spe_spark.runtime.files import Files

FORMAT_VERSION = 1
_MARK = "_SPE_SPARK_RUN"
_WORK = re.compile(r"\d+-[0-9a-f]{32}|resume-.+")
_ABANDONED_SECONDS = 7 * 86_400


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
        return (
            self.finished(self._files.read_text(path).strip("\ufeff \r\n"))
            if self._files.exists(path)
            else None
        )

    def resolve(self) -> Run:
        """The folder itself if it is a run, else the run that its LATEST names now."""
        if run := self.finished("") or self.latest():
            return run
        raise InputError(f"{self.folder} is not a finished run, and has no LATEST that names one.")

    @contextmanager
    def draft(self, run_id: str) -> Iterator[str]:
        """A private folder to write a run in. It is gone afterwards, as are the folders made just for it."""
        target = f"{self.folder}/{run_id}"
        if run_id == "LATEST" or (self._files.names(target) and not self._files.exists(f"{target}/{_MARK}")):
            raise InputError(f"{target} is not one of our runs. Choose another --run-id.")
        folder = f"{self.work}/{int(time.time())}-{uuid.uuid4().hex}"
        with self._files.scratch(folder):
            self._files.write(f"{folder}/{_MARK}", "")
            yield folder

    def finish(self, draft: str, metrics: dict[str, Any]) -> Run:
        """Move a draft to its name, unless another job has finished that run meanwhile."""
        name = metrics["run_id"]
        if run := self.finished(name):
            return run
        self._files.delete(f"{self.folder}/{name}")  # What a job that was killed just here left behind.
        self._files.rename(draft, f"{self.folder}/{name}")
        self._files.write(
            f"{self.folder}/{name}/metrics.json", json.dumps(metrics, indent=1, allow_nan=False) + "\n"
        )
        return Run(self._spark, f"{self.folder}/{name}", metrics)

    def publish(self, run: Run) -> bool:
        """Make a run LATEST, unless a run that started later already is."""
        latest = self.latest()
        if latest and latest.metrics["started"] > run.metrics["started"]:
            return False
        self._files.write(f"{self.folder}/LATEST", run.id + "\n")
        return True

    def prune(self, keep: int | None) -> None:
        """Delete drafts abandoned a week ago, and with `keep`, older finished runs other than LATEST."""
        for name in filter(_WORK.fullmatch, self._files.names(self.work)):
            if time.time() - self._files.modified(f"{self.work}/{name}") > _ABANDONED_SECONDS:
                self._files.delete(f"{self.work}/{name}")
        if keep:
            runs = [run for name in self._files.names(self.folder) if (run := self.finished(name))]
            ours = [run for run in runs if run.folder.endswith("/" + run.id)]  # A renamed copy is the user's.
            for run in sorted(ours, key=lambda run: run.metrics["started"])[:-keep]:
                if not (latest := self.latest()) or run.id != latest.id:
                    self._files.delete(f"{run.folder}/metrics.json")
                    self._files.delete(run.folder)
