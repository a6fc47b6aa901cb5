"""The few lines that a job prints when it ends."""

from collections.abc import Sequence
from typing import Any

from spe_spark.evaluation.gate import measured_part

_BASELINES = {"biases": "biases only", "constant": "the mean"}


def headline(metrics: dict[str, Any]) -> dict[str, Any]:
    """What the next run's report shows of this one."""
    part = measured_part(metrics)
    rmse = metrics[part]["rmse"] if part else None
    return {"run_id": metrics["run_id"], "ratings": metrics["data"]["ratings"], "part": part, "rmse": rmse}


def training(metrics: dict[str, Any], folder: str, published: bool) -> str:
    data, history = metrics["data"], metrics["training"]
    lines = [
        f"Trained on {data['ratings']:,} ratings by {data['users']:,} users of {data['items']:,} items: "
        f"{len(history['iterations'])} iterations, stopped by {history['stopped_by']}."
    ]
    for part in ("validation", "test"):
        if found := metrics[part]:
            others = (
                f"{label} {found['baselines'][name]['naive']['rmse']['value']:.4f}"
                for name, label in _BASELINES.items()
            )
            lines.append(
                f"  {part:<10} RMSE {found['rmse']:.4f}  MAE {found['mae']:.4f}  (RMSE of {', of '.join(others)})"
            )
    counted = {
        "duplicates": "repeated ratings merged",
        "rejected": "bad rows set aside",
        "shared_pairs": "pairs in two files",
    }
    lines += [f"  {data[name]:,} {label}" for name, label in counted.items() if data[name]]
    lines.append(f"Model:  {folder}/model" + " (LATEST names a newer run)" * (not published))
    return "\n".join([*lines, f"Report: {folder}/report.html"])


def evaluation(result: dict[str, Any]) -> str:
    rows = [
        [
            "Estimate",
            "RMSE (95% interval)",
            "MAE (95% interval)",
            *(f"RMSE of {label}" for label in _BASELINES.values()),
        ]
    ]
    for name, found in result["estimates"].items():
        own = ("{value:.4f} ({low:.4f} to {high:.4f})".format(**found[metric]) for metric in ("rmse", "mae"))
        rows.append(
            [name, *own, *(f"{result['baselines'][each][name]['rmse']['value']:.4f}" for each in _BASELINES)]
        )
    text = (
        f"Run {result['run_id']} on {result['count']:,} ratings, propensity {result['propensity'] or 'none'}"
    )
    text += ":\n\n" + table(rows)
    if ranking := result.get("ranking"):
        names = [name for name in ranking["model"] if name != "users"]
        lists = [
            [each, *(f"{ranking[each][name]:.4g}" for name in names)] for each in ("model", "most_popular")
        ]
        text += "\n\n" + table([[f"Top {ranking['k']}", *names], *lists])
    return text


def table(rows: Sequence[Sequence[str]]) -> str:
    """Markdown, padded so that it reads as plain text too. The first row is the header."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, cells, widths)) + " |" for cells in lines)
