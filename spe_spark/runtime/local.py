"""The `local` exchange: blocks on the driver, kernels on its threads."""

import os
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from spe_spark.runtime import session
from spe_spark.runtime.assembly import assemble
from spe_spark.runtime.block import Arrays, Block, Side
from spe_spark.runtime.exchange import Bundle, Load
from spe_spark.runtime.gathered import GatheredExchange, Shared
from spe_spark.runtime.overrides import NARROW_ROWS, overriding
from spe_spark.runtime.parcels import cut_ratings, cut_rows


class _Held(NamedTuple):
    value: Arrays


class _Memory:
    def __init__(self) -> None:
        self._slots: dict[str, tuple[str, Arrays]] = {}

    def __call__(self, slot: str, version: str, compute: Callable[[], Arrays]) -> Arrays:
        if slot not in self._slots or self._slots[slot][0] != version:
            self._slots[slot] = version, compute()
        return self._slots[slot][1]


class LocalExchange(GatheredExchange):
    name = "local"

    def __init__(self, load: Load, blocks: int) -> None:
        super().__init__(load, blocks)
        with overriding(self.spark, NARROW_ROWS):
            parcels = list(cut_ratings(load.ratings.toArrow(), blocks, self.seed))
        for side, ids in load.extra_ids.items():
            parcels += cut_rows(ids.toArrow(), side.label, blocks, self.seed)
        by_block = defaultdict(list)
        for parcel in parcels:
            by_block[parcel.block].append(parcel)

        def build(number: int) -> list[Block]:
            return [Block(side, number, assemble(by_block[number], side), _Memory()) for side in Side]

        self._blas = ThreadpoolController()
        self._pool = ThreadPoolExecutor(min(session.cores(self.spark), os.cpu_count() or 1))
        self._laid_out = list(self._pool.map(build, range(blocks)))

    def _run(self, side: Side, task: Callable[[Block], Any]) -> list[Any]:
        with self._blas.limit(limits=1):  # The blocks already fill the cores.
            return list(self._pool.map(task, [sides[side] for sides in self._laid_out]))

    def _share(self, bundle: Bundle) -> Shared:
        return _Held(bundle.content)

    def close(self) -> None:
        self._pool.shutdown()
        self._laid_out = []
