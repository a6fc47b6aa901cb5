"""The `broadcast` exchange: blocks on the executors, state collected to the driver and broadcast."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import RDD, Broadcast, TaskContext
from pyspark.sql import Row

from spe_spark.runtime import mail, residence
from spe_spark.runtime.block import Arrays, Block, Side
from spe_spark.runtime.exchange import Bundle, Load
from spe_spark.runtime.gathered import GatheredExchange, Shared
from spe_spark.runtime.overrides import NARROW_ROWS, SHARED_WORKERS, overriding, overriding_in_tasks
from spe_spark.runtime.worker import NodeCache


class BroadcastExchange(GatheredExchange):
    name = "broadcast"

    def __init__(self, load: Load, blocks: int) -> None:
        super().__init__(load, blocks)
        self._token = uuid.uuid4().hex
        self._broadcasts: dict[str, Broadcast[Arrays]] = {}
        with (
            overriding(self.spark, SHARED_WORKERS),
            overriding_in_tasks(self.spark, NARROW_ROWS | SHARED_WORKERS),
        ):
            building = residence.shuffle(load, blocks).mapInArrow(
                partial(_build, self._token), "parcels long"
            )
            self._building = building.rdd
        # Sweeps run on this tiny cached twin, so Spark sends each task to the node that built its block.
        self._anchors: RDD[Any] = self.spark.sparkContext.union([self._building]).cache()
        try:
            self._anchors.collect()  # With a sweep on top, each task would need a second Python worker.
        except BaseException:
            self._anchors.unpersist()
            raise

    def _run(self, side: Side, task: Callable[[Block], Any]) -> list[Any]:
        context, run = self.spark.sparkContext, partial(_run_resident, self._token, side, task)
        results = dict(context.runJob(self._anchors, run))
        if missed := [number for number in range(self.blocks) if number not in results]:
            results.update(context.runJob(self._building, run, missed))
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
        del self._anchors, self._building  # Spark deletes shuffle files once their RDD is unreachable.


def _partition() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def _build(token: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    parcels = list(mail.unwrap(batches))
    assert all(parcel.block == _partition() for parcel in parcels), "Spark's hash partitioning has changed"
    for side in Side:
        residence.build_block(token, side, _partition(), parcels)
    yield pa.record_batch({"parcels": [len(parcels)]})


def _run_resident(token: str, side: Side, task: Callable[[Block], Any], anchors: Iterable[Row]) -> list[Any]:
    block = residence.find_block(token, side, _partition(), sum(row.parcels for row in anchors))
    return [] if block is None else [(block.number, task(block))]
