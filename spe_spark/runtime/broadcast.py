"""The `broadcast` exchange: blocks on the executors, state collected to the driver and broadcast."""

import pickle
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from pyspark import RDD, Broadcast, TaskContext
from pyspark.sql import Row

from spe_spark.runtime import residence
from spe_spark.runtime.block import Arrays, Block, Side
from spe_spark.runtime.exchange import Bundle, Load
from spe_spark.runtime.gathered import GatheredExchange, Shared
from spe_spark.runtime.overrides import NARROW_ROWS, overriding_in_tasks
from spe_spark.runtime.parcels import Parcel
from spe_spark.runtime.worker import NodeCache


class BroadcastExchange(GatheredExchange):
    name = "broadcast"

    def __init__(self, load: Load, blocks: int) -> None:
        super().__init__(load, blocks)
        self._token = uuid.uuid4().hex
        self._broadcasts: dict[str, Broadcast[Arrays]] = {}
        with overriding_in_tasks(self.spark, NARROW_ROWS):
            self._parcels = residence.shuffle(load, blocks).rdd
        # Sweeps run on this tiny cached RDD, so Spark sends each task to the node that built its block.
        self._anchors: RDD[Any] = self._parcels.mapPartitions(partial(_build, self._token)).cache()

    def _run(self, side: Side, task: Callable[[Block], Any]) -> list[Any]:
        context = self.spark.sparkContext
        results = dict(context.runJob(self._anchors, partial(_run_resident, self._token, side, task)))
        if missed := [number for number in range(self.blocks) if number not in results]:
            results.update(context.runJob(self._parcels, partial(_run_anew, self._token, side, task), missed))
        return [results[number] for number in range(self.blocks)]

    def _share(self, bundle: Bundle) -> Shared:
        name, broadcasts = bundle.name, self._broadcasts
        if name not in broadcasts:
            broadcasts[name] = self.spark.sparkContext.broadcast(bundle.content)
            self._own(bundle, lambda: broadcasts.pop(name).destroy())
        return broadcasts[name]

    def close(self) -> None:
        super().close()
        token = self._token
        if self._anchors.is_cached:
            self._anchors.unpersist()
            tasks = max(self.blocks, self.spark.sparkContext.defaultParallelism)
            self.spark.sparkContext.parallelize(range(tasks), tasks).foreach(
                lambda _: NodeCache(token).clear()
            )
        del self._anchors, self._parcels  # Spark deletes shuffle files once their RDD is unreachable.


def _partition() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def _open(rows: Iterable[Row]) -> list[Parcel]:
    parcels = [Parcel(row.block, row.topic, pickle.loads(row.payload)) for row in rows]
    assert all(parcel.block == _partition() for parcel in parcels), "Spark's hash partitioning has changed"
    return parcels


def _build(token: str, rows: Iterable[Row]) -> list[int]:
    parcels = _open(rows)
    for side in Side:
        residence.build_block(token, side, _partition(), parcels)
    return [len(parcels)]


def _run_resident(token: str, side: Side, task: Callable[[Block], Any], anchors: Iterable[int]) -> list[Any]:
    block = residence.find_block(token, side, _partition(), sum(anchors))
    return [] if block is None else [(block.number, task(block))]


def _run_anew(token: str, side: Side, task: Callable[[Block], Any], rows: Iterable[Row]) -> list[Any]:
    return [(_partition(), task(residence.build_block(token, side, _partition(), _open(rows))))]
