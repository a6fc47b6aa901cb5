"""SPE, the paper's propensity score (its equations 2 to 4).

    s_u = n_u / max n_u      s_i = the mean of s_u over the item's raters
    theta = max(alpha - |s_u - s_i|, D)

It is a score and not a chance, and it never reads the rating.
"""

from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spe_spark.data.census import Census
from spe_spark.propensity.estimate import Estimate, Pair
from spe_spark.runtime.block import Side

if TYPE_CHECKING:
    from spe_spark.settings.model import SPESettings


def formula(pair: Pair, alpha: float, floor: float, largest_count: int) -> Any:
    """A user's `count` over the largest is s_u, and an item's `reach` over the largest is s_i."""
    count, reach = pair.of(Side.USER, "count"), pair.of(Side.ITEM, "reach")
    theta = pair.clip(alpha - pair.abs(count - reach) / largest_count, floor, 1.0)
    return pair.where(count * reach > 0, theta, floor)


def constants(settings: "SPESettings", largest_count: int) -> dict[str, Any]:
    return {"alpha": settings.spe_alpha, "floor": settings.propensity_floor, "largest_count": largest_count}


def estimate(census: Census, settings: "SPESettings") -> Estimate:
    """The census has all that SPE needs, so this starts no sweep."""
    known = constants(settings, census.totals.largest_count[Side.USER])
    return Estimate("spe", formula, known, census.state, False, settings.propensity_floor)


def statistics(pairs: DataFrame) -> tuple[DataFrame, DataFrame]:
    """The users' `count` and the items' `reach` by `id`, from `user` and `item`, without laying out blocks."""
    rated = pairs.select("user", "item").distinct()  # Rating a pair twice selects it once.
    users = rated.groupBy("user").count()
    items = rated.join(users, "user", "inner").groupBy("item").agg(F.avg("count").alias("reach"))
    return users.withColumnRenamed("user", "id"), items.withColumnRenamed("item", "id")
