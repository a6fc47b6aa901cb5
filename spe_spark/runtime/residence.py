"""Where the distributed exchanges keep their blocks.

Spark's copy is the shuffled parcels. The block assembled from them is kept on the executor's node, so a
sweep need not send it from the JVM to Python again. A task that lands on a node without its block says
so, and is run again with the parcels.
"""

from collections.abc import Sequence
from functools import partial

from pyspark.sql import DataFrame

from spe_spark.runtime import mail
from spe_spark.runtime.assembly import assemble
from spe_spark.runtime.block import Block, Side
from spe_spark.runtime.exchange import Load
from spe_spark.runtime.parcels import Parcel, cut_ratings, cut_rows
from spe_spark.runtime.worker import NodeCache, settle_in


def shuffle(load: Load, blocks: int) -> DataFrame:
    """The one shuffle of the ratings: partition b gets the parcels of both sides' block b. Lazy."""
    posted = [mail.post(load.ratings, partial(cut_ratings, blocks=blocks, seed=load.seed), blocks)]
    for side, ids in load.extra_ids.items():
        posted.append(
            mail.post(ids, partial(cut_rows, topic=side.label, blocks=blocks, seed=load.seed), blocks)
        )
    return mail.deliver(posted, blocks)


def find_block(exchange: str, side: Side, number: int, parcels: int) -> Block | None:
    """The block that was assembled from this many parcels."""
    settle_in()
    cache = _cache(exchange, side, number, parcels)
    arrays = cache.find("block", "whole")
    return None if arrays is None else Block(side, number, arrays, cache)


def build_block(exchange: str, side: Side, number: int, parcels: Sequence[Parcel]) -> Block:
    cache = _cache(exchange, side, number, len(parcels))
    return Block(side, number, cache("block", "whole", lambda: assemble(parcels, side)), cache)


def _cache(exchange: str, side: Side, number: int, parcels: int) -> NodeCache:
    # When a shuffle fetch fails, Python's input just ends early, and the doomed task still builds a
    # block. With the count in the name, no later task can take that block for the whole one.
    return NodeCache(exchange, f"{side.label}-{number}-{parcels}")
