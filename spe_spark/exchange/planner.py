"""Picking the exchange and the number of blocks from the size of the data."""

import logging
import math
from functools import partial
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spe_spark.blocks.block import Side
from spe_spark.errors import InputError
from spe_spark.exchange.driver_state import OnDriver
from spe_spark.exchange.frame_runner import FrameRunner
from spe_spark.exchange.homes import Home, HomedExchange
from spe_spark.exchange.local import LocalRunner
from spe_spark.exchange.rdd_runner import RddRunner
from spe_spark.exchange.routed_state import OnExecutors
from spe_spark.exchange.sweep import BlockInput, Exchange
from spe_spark.spark import session

log = logging.getLogger(__name__)

LOCAL_RATINGS = 2_000_000  # Up to here, Spark's cost per task outweighs the work.
_BLOCK_RATINGS = 2_600_000  # Larger blocks no longer suit the CPU's cache, and take longer to assemble.
_ROUTED_BLOCK_RATINGS = 5_200_000  # But every further block is sent its own copy of vectors.
_RECEIVED_BYTES = 256 * 2**20  # The most state of the other side that a routed block should be sent.
_OWN_BYTES = 64 * 2**20  # A routed block's state is one value, which the JVM copies several times.
_ONE_ID_IN = 64


class Requirements(NamedTuple):
    """What the work asks of an exchange. `table_rows` are those of the tables that it will attach to each side.

    `links` are the most that a user's history, and an item's neighbours, will hold.
    """

    exchange: str
    row_bytes: int
    blocks: int | None = None
    checkpoint_dir: str | None = None
    table_rows: tuple[int, ...] = (0, 0)
    links: tuple[int, int] = (0, 0)


def open_exchange(source: BlockInput, requirements: Requirements) -> Exchange:
    """Lay the ratings out. Starts Spark jobs."""
    spark = source.ratings.sparkSession
    ratings, name = source.ratings.count(), requirements.exchange
    allowance, connect = session.driver_allowance(spark), session.is_connect(spark)
    if name == "broadcast" and connect:
        raise InputError('Spark Connect has no broadcasts. Use exchange="auto" or "routed".')
    if requirements.checkpoint_dir and connect:
        raise InputError(
            "Over Spark Connect, checkpoint files could not be deleted. Leave checkpointDir unset."
        )

    cores, state = session.cores(spark), 0

    def blocks_for(least: float) -> int:
        return requirements.blocks or cores * max(1, math.ceil(least / cores))

    if name in ("auto", "routed"):
        least = [*requirements.table_rows]
        for side, ids in source.extra_ids.items():
            least[side] = max(least[side], ids.count())
        requirements = requirements._replace(table_rows=tuple(least))
    state_of = partial(_state_bytes, requirements, ratings)
    least_blocks = ratings / _BLOCK_RATINGS
    if name == "local" or (name == "auto" and ratings <= LOCAL_RATINGS and max(state_of(0, 0)) <= allowance):
        local = LocalRunner(source, blocks_for(least_blocks))
        state = max(state_of(*local.rows.values()))
        if name == "local" or state <= allowance:
            if name == "auto":
                log.info(
                    "Exchange: local, because %s ratings are too few to repay Spark's cost per task",
                    f"{ratings:,}",
                )
            return local.exchange(source.seed)
        local.close()
    elif name != "broadcast":
        # The number of ratings bounds the number of rows. Count distinct ids only if that bound is too big.
        state = max(state_of(ratings, ratings))
        if state > (_OWN_BYTES if name == "routed" else allowance):
            state = max(state_of(*_estimate_rows(source.ratings)))
    if name == "auto":
        if state > allowance:
            name, reason = "routed", f"{state >> 20} MiB of vectors exceed the driver's {allowance >> 20} MiB"
        elif connect:
            name, reason = "routed", "Spark Connect has no broadcasts"
        else:
            name, reason = "broadcast", f"the vectors fit the driver's {allowance >> 20} MiB"
        log.info("Exchange: %s, because %s", name, reason)

    if name == "routed":
        least_blocks = max(ratings / _ROUTED_BLOCK_RATINGS, state / _OWN_BYTES)
        if state > _RECEIVED_BYTES:  # A block is sent up to one row for each of its ratings.
            least_blocks = max(least_blocks, ratings * requirements.row_bytes / _RECEIVED_BYTES)
    blocks = blocks_for(least_blocks)
    homes: list[type[Home]] = [OnExecutors if name == "routed" else OnDriver] * 2
    if connect:
        return HomedExchange(name, FrameRunner(source, blocks), source.seed, homes)
    runner = RddRunner(source, blocks, requirements.checkpoint_dir)
    # The smaller side is cheaper to broadcast than to route, if the driver can hold it.
    sizes = state_of(*runner.rows.values())
    if sizes[smaller := min(Side.ITEM, Side.USER, key=sizes.__getitem__)] <= allowance:
        homes[smaller] = OnDriver
    return HomedExchange(name, runner, source.seed, homes)


def _estimate_rows(ratings: DataFrame) -> list[int]:
    """Users and items, from a sample of the ids. Counting all of them would take as long as laying them out."""
    users, items = (F.when(F.hash(side.label) % _ONE_ID_IN == 0, F.col(side.label)) for side in Side)
    sample = ratings.where(users.isNotNull() | items.isNotNull())
    found = sample.agg(F.approx_count_distinct(users), F.approx_count_distinct(items)).collect()[0]
    return [count * _ONE_ID_IN for count in found]


def _state_bytes(requirements: Requirements, ratings: int, users: int, items: int) -> list[int]:
    """For each side, of the largest state that one sweep makes."""
    history, neighbours = requirements.links
    links = min(ratings, users * history), min(items, neighbours) * items
    return [
        max(max(least, rows) * requirements.row_bytes, 8 * count)
        for least, rows, count in zip(requirements.table_rows, (users, items), links, strict=True)
    ]
