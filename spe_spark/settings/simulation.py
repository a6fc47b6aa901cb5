"""The shape of simulated ratings."""

from typing import Self

from pydantic import Field, model_validator

from spe_spark.settings.base import Settings


class SimulationSettings(Settings):
    users: int = Field(3000, ge=1, le=2 * 10**9)
    """Rows of the planted matrix."""
    items: int = Field(1500, ge=1, le=10**8)
    """Columns of the planted matrix."""
    ratings: int = Field(200_000, ge=1)
    """About how many ratings users choose to give."""
    random_ratings: int | None = Field(None, ge=1)
    """About how many pairs are rated at random. Default: a tenth as many."""
    rank: int = Field(5, ge=1, le=1024)
    """The rank of the planted matrix, whose entries have variance 1."""
    noise: float = Field(0.5, ge=0)
    """The standard deviation of the noise that is added before cutting into ratings."""
    rating_bias: float = Field(0.25, ge=0.01, le=1)
    """Each step below a rating of 4 multiplies the chance of being rated by this. 1: no bias."""
    user_skew: float = Field(1.0, ge=0, le=3)
    """The standard deviation of log activity. 0: all users are alike."""
    item_skew: float = Field(1.5, ge=0, le=3)
    """The standard deviation of log popularity. 0: all items are alike."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the matrix and the choices."""

    @model_validator(mode="after")
    def _ratings_fit(self) -> Self:
        if max(self.ratings, self.random_count) >= self.users * self.items:
            raise ValueError(
                f"{self.users:,} users and {self.items:,} items have too few pairs for so many ratings."
            )
        return self

    @property
    def random_count(self) -> int:
        return self.random_ratings or max(1, self.ratings // 10)
