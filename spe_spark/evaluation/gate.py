"""The quality gate: reasons not to publish a model."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spe_spark.settings.jobs import PublishingSettings

_FEWEST_RATINGS = 30  # Below this an interval means little.


def measured_part(metrics: dict[str, Any]) -> str | None:
    return next((part for part in ("test", "validation") if metrics[part]), None)


def can_judge(metrics: dict[str, Any]) -> bool:
    """Whether enough ratings were held out to compare the model with the mean."""
    part = measured_part(metrics)
    return part is not None and metrics[part]["count"] >= _FEWEST_RATINGS


def objections(
    metrics: dict[str, Any], previous: dict[str, Any] | None, settings: "PublishingSettings"
) -> list[str]:
    """`metrics` and `previous` are as in metrics.json."""
    found, part = [], measured_part(metrics)
    if settings.gate and part and can_judge(metrics):
        estimator = metrics[part]["matching_estimator"]
        constant = metrics[part]["baselines"]["constant"][estimator]
        if constant["mse_above_model"]["high"] < -1e-6 * (metrics["data"]["sd"] or 1) ** 2:
            own = metrics[part]["estimates"][estimator]["rmse"]["value"]
            found.append(
                f"Its {part} RMSE ({estimator}) is {own:.4f}, clearly above the mean's {constant['rmse']['value']:.4f}."
            )
    if previous and settings.max_rmse_rise is not None and part and previous[part]:
        now, before = metrics[part]["rmse"], previous[part]["rmse"]
        if now > before * (1 + settings.max_rmse_rise):
            found.append(
                f"Its {part} RMSE rose from {before:.4f} to {now:.4f}, more than --max-rmse-rise allows."
            )
    if previous and settings.max_volume_drop is not None:
        now, before = metrics["data"]["ratings"], previous["data"]["ratings"]
        if now < before * (1 - settings.max_volume_drop):
            found.append(f"The ratings fell from {before:,} to {now:,}, more than --max-volume-drop allows.")
    return found
