"""A study as text."""

from typing import TYPE_CHECKING

import numpy as np

from sajax.study.statistics import Curve, curves

if TYPE_CHECKING:
    import xarray


def summarise(data: "xarray.Dataset", metrics: list[str]) -> str:
    """For each metric, a table of its final value by setting."""
    seeds, diverged = data.sizes["seed"], int(data["diverged"].sum())
    parts = [f"{seeds:,} seeds x {int(data['step'][-1]):,} steps"]
    for metric in metrics:
        rows = [_row(curve, seeds) for curve in curves(data, metric)]
        parts.append(f"{metric} at the last step\n{_table(rows)}")
        if metric == "episode_return" and data[metric][..., -1].isnull().any():
            parts[-1] += "\nA setting has no mean while some of its runs have ended no episode."
    if diverged:
        parts.append(f"{diverged:,} runs diverged. They are left out of the means and medians.")
    if "overflowed" in data:
        parts.append(
            f"In {int(data['overflowed'].sum()):,} of them an episode outgrew its buffer; "
            "raise longest_episode, or give the problem a time limit."
        )
    return "\n\n".join(parts)


def _row(curve: Curve, seeds: int) -> dict[str, str]:
    mean, margin = curve.mean[-1], curve.margin[-1]
    has_interval = np.isfinite(mean) and np.isfinite(margin)
    figures = {
        "mean": _figure(mean),
        "95% interval": f"{mean - margin:.4g} to {mean + margin:.4g}" if has_interval else "-",
        "median": _figure(curve.final_median),
        "diverged": f"{curve.diverged:,} of {seeds:,}" if curve.diverged else "0",
    }
    return curve.setting | figures


def _figure(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.4g}"


def _table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return "(every value is NaN)"
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
