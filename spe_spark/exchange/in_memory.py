"""Blocks in this process, with no Spark."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from spe_spark.blocks.assembly import assemble
from spe_spark.blocks.block import Block, Side
from spe_spark.blocks.chunks import Chunk
from spe_spark.blocks.worker import MemoryCache
from spe_spark.exchange.driver_state import OnDriver
from spe_spark.exchange.homes import HomedExchange
from spe_spark.exchange.runner import Inbound, Runner, Stored, Storing, Task


class InMemoryRunner(Runner):
    def __init__(self, chunks: Iterable[Chunk], blocks: int, events: bool) -> None:
        super().__init__(blocks)
        by_block = defaultdict(list)
        for chunk in chunks:
            by_block[chunk.block].append(chunk)

        def build(number: int) -> list[Block]:
            return [
                Block(side, number, assemble(by_block[number], side, events), MemoryCache()) for side in Side
            ]

        self._laid_out = self._map(build, range(blocks))
        self.rows = {side: sum(len(sides[side].keys) for sides in self._laid_out) for side in Side}

    def _map(self, function: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
        return list(map(function, values))

    def run(self, side: Side, task: Task, inbound: Inbound, storing: Storing) -> tuple[list[Any], Stored]:
        return self._map(lambda sides: task(sides[side], [])[1], self._laid_out), Stored()

    def exchange(self, seed: int) -> HomedExchange:
        return HomedExchange("local", self, seed, (OnDriver, OnDriver))

    def close(self) -> None:
        self._laid_out = []
