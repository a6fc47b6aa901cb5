"""What to train, and how."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from spe_spark.settings.base import Settings

MAX_RANK, MAX_TOP = 1024, 100_000
Propensity = Literal["spe", "none", "power-law", "marginal", "logistic", "naive-bayes", "column"]


class SPESettings(Settings):
    spe_alpha: float = Field(0.8, gt=0, le=1)
    """SPE's alpha: the propensity of a pair whose selection rates match."""
    propensity_floor: float = Field(0.3, gt=0, le=1)
    """SPE's D: the least propensity that it gives."""


class RankingSettings(Settings):
    gamma: float | None = Field(None, ge=0, le=1000)
    """How much lists favour likely picks over high ratings. 0 ranks by prediction alone. Default: 2 for an
    untuned model, and 0, as in MLlib, for one with a penalty, an alpha or another solver."""


class RuntimeSettings(Settings):
    seed: int = Field(0, ge=-(2**63), lt=2**63)
    """Decides the split and the starting vectors."""
    exchange: Literal["auto", "local", "broadcast", "routed"] = "auto"
    """How vectors reach the ratings. All give the same model; `auto` picks from the sizes."""
    blocks: int | None = Field(None, ge=1, le=100_000)
    """Blocks on each side. Default: from the number of ratings and cores."""
    checkpoint_dir: str | None = None
    """A folder that all executors reach, so that vectors survive losing one. Default: Spark's checkpoint
    folder; in jobs, one under the output."""


class PropensitySettings(SPESettings):
    propensity: Propensity = "spe"
    """How the chance that a pair was rated is estimated. Ratings are weighted by its inverse. For implicit
    feedback the default is `power-law`, or `none` under MLlib's equations."""
    item_power: float | None = Field(None, ge=0, le=1)
    """For `power-law`: the power of an item's count. Default: 0.15, or searched for implicit feedback."""


class ModelSettings(PropensitySettings, RuntimeSettings):
    implicit_prefs: bool = False
    """The rows are events, such as clicks, plays or purchases, and the model ranks items."""
    model: Literal["biassvd", "lfm"] = "biassvd"
    """`lfm` predicts a dot product; `biassvd` adds the mean and a bias for each user and item, for ratings only."""
    rank: int = Field(20, ge=1, le=MAX_RANK)
    """The length of each user's and item's vector. The untuned implicit model has 128, or 32 if `nonnegative`."""
    reg_param: float | None = Field(None, ge=0)
    """The paper's penalty, which counts once for each of a row's ratings. Unset: priors are learned."""
    alpha: float | None = Field(None, ge=0)
    """For implicit feedback: MLlib's confidence in each event. This or a penalty selects MLlib's equations."""
    nonnegative: bool = False
    """Keep every feature at 0 or above. For ratings, that needs a fixed penalty."""
    unseen_weight: float | None = Field(None, gt=0)
    """For the untuned implicit model: the weight of all pairs together, over the seen ones'. Default: searched."""
    relative_penalty: float | None = Field(None, gt=0)
    """For the untuned implicit model: its penalty, on a scale where about 0.5 suits most data. Default: searched."""
    max_iter: int = Field(30, ge=1, le=100_000)
    """The most iterations (for SGD, epochs) to run."""
    tol: float = Field(3e-4, ge=0)
    """Stop once the error can move by only about this share, or validation error stops falling. 0: never."""
    selection_prior: bool = True
    """With learned priors, predict each vector from what was rated, and from attributes if given."""
    objective: Literal["ips", "dr", "mrdr"] = "ips"
    """Weighted error on the rated pairs, or a doubly robust estimate of the error on all pairs."""
    solver: str = "als"
    """`als` for alternating least squares, or `sgd` for the paper's stochastic gradient descent."""
    weight_power: float | None = Field(None, ge=0, le=1)
    """Weights are propensity to the minus this. Default: 1; with learned priors and not SPE, at most 0.65."""
    weight_clip: float | None = Field(None, ge=1)
    """Cut weights down to this multiple of their mean."""
    imputation_weight: float = Field(0.1, gt=0, le=1)
    """For `dr` and `mrdr`: how much the imputed ratings count. 1 is the method as first published."""
    learning_rate: float = Field(0.1, gt=0)
    """SGD's first step size. Each row's steps then shrink with the gradients that it has seen."""
    sgd_grid: int = Field(4, ge=1, le=10_000)
    """SGD cuts users and items into this many blocks each. It shapes the model and bounds parallelism."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_for_events(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("implicit_prefs") is not True:
            return values
        if values.get("reg_param") is not None or values.get("alpha") is not None:
            return {"propensity": "none"} | values
        return {"propensity": "power-law", "rank": 32 if values.get("nonnegative") else 128} | values

    @model_validator(mode="after")
    def _options_suit_the_method(self) -> Self:
        if (self.implicit_prefs or self.nonnegative) and (self.solver == "sgd" or self.objective != "ips"):
            raise ValueError(
                "Implicit feedback and non-negative factors need the solver als and the objective ips."
            )
        if self.implicit_prefs and self.propensity == "naive-bayes":
            raise ValueError(
                "The propensity naive-bayes reads the values of ratings, which events do not have."
            )
        if (self.unseen_weight or self.relative_penalty) and not (self.implicit_prefs and self.is_untuned):
            raise ValueError(
                "The unseen weight and relative penalty belong to implicit feedback with no alpha or penalty."
            )
        return self

    @model_validator(mode="after")
    def _solver_suits_objective(self) -> Self:
        if self.solver == "sgd" and self.objective != "ips":
            raise ValueError(f"The objective {self.objective} needs the solver als; sgd only trains ips.")
        return self

    @property
    def biased(self) -> bool:
        return self.model == "biassvd" and not self.implicit_prefs

    @property
    def is_untuned(self) -> bool:
        """Whether nothing asks for one of the paper's or MLlib's fixed forms."""
        fixed = self.alpha is not None if self.implicit_prefs else self.nonnegative
        return self.reg_param is None and not fixed and (self.solver, self.objective) == ("als", "ips")
