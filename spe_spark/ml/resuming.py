"""Checkpoints from which a restarted training job goes on."""

import hashlib
import json
import logging
import time
from dataclasses import asdict
from typing import Any

from spe_spark.errors import InputError
from spe_spark.ml.exporting import export
from spe_spark.ml.model import DebiasedMFModel
from spe_spark.ml.training import Fit, Trainer
from spe_spark.runtime.files import Files
from spe_spark.solvers.factors import Factors
from spe_spark.solvers.loop import Progress

log = logging.getLogger(__name__)


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


class Checkpoint:
    """Belongs to one run id or, without one, to one `identity`: a fingerprint of the data and settings."""

    def __init__(
        self, trainer: Trainer, parent: str, run_id: str | None, identity: str, seconds: float
    ) -> None:
        self._trainer, self._files = trainer, Files(trainer.exchange.spark)
        self._folder, self._identity = f"{parent}/resume-{run_id or identity}", identity
        self._seconds, self._saved_at = seconds, time.monotonic()

    def load(self) -> tuple[Factors | None, list[Progress]]:
        """The factors last saved, and the iterations that led to them."""
        if not self._files.exists(f"{self._folder}/progress.json"):
            return None, []
        saved = json.loads(self._files.read_text(f"{self._folder}/progress.json"))
        if saved["identity"] != self._identity:
            raise InputError(
                f"The checkpoint {self._folder} is from other data or settings. "
                "Use a new --run-id, or delete that folder to start afresh."
            )
        log.info("Resuming after iteration %d", len(saved["iterations"]))
        model = DebiasedMFModel.read().load(f"{self._folder}/model", detach=False)
        return model.trained.factors(self._trainer.exchange), [
            Progress(**each) for each in saved["iterations"]
        ]

    def save_if_due(self, fit: Fit) -> None:
        if time.monotonic() - self._saved_at >= self._seconds:
            DebiasedMFModel(export(self._trainer, fit, False)).write().overwrite().save(
                f"{self._folder}/model"
            )
            saved = {
                "identity": self._identity,
                "iterations": [asdict(each) for each in fit.history.iterations],
            }
            self._files.write(f"{self._folder}/progress.json", json.dumps(saved))
            self._saved_at = time.monotonic()

    def delete(self) -> None:
        self._files.delete(self._folder)
