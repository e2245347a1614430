"""Pictures of a table from `compare`. Each returns the matplotlib axes that it drew on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ioc_models.errors import DataError, listed
from ioc_models.reporting.panels import axes_for, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RIVALS, _CASES = ("method", "solver", "start"), ("problem", "data", "seed")
_LINES = ("-", "--", ":", "-.")


def _labelled(runs: pd.DataFrame, by: str | Sequence[str] | None, needed: str) -> tuple[pd.DataFrame, list[str]]:
    """With a column that names the rivals, and the columns that tell the cases apart."""
    if not isinstance(runs, pd.DataFrame) or not {needed, "verdict", *_RIVALS} <= set(runs) or runs.empty:
        raise DataError(f"This plot takes a table from ioc.compare, with the column {needed!r}.")
    names = (
        [by]
        if isinstance(by, str)
        else list(by or [name for name in _RIVALS if runs[name].nunique() > 1] or ["method"])
    )
    if lacking := set(names) - set(runs):
        raise DataError(f"by names {listed(sorted(lacking))}, which the table lacks.")
    rivals = [plain_text(", ".join(map(str, row))) for row in runs[names].itertuples(index=False)]
    return runs.assign(rival=rivals), [name for name in (*_CASES, *_RIVALS) if name in runs and name not in names]


def _efforts(runs: pd.DataFrame, measure: str, by: str | Sequence[str] | None, tolerance: float) -> pd.DataFrame:
    """By case and rival. It is infinite unless the fit is ok, with a loss near the least of its case."""
    runs, cases = _labelled(runs, by, measure)
    losses = runs["loss"].where(runs["verdict"] == "ok")
    least = losses.groupby([runs[name] for name in cases]).transform("min")
    reached = (losses <= least * (1 + tolerance)) | ((runs["relative error"] < 1e-6) & losses.notna())
    efforts = runs.assign(effort=runs[measure].where(reached, np.inf))
    table = efforts.pivot_table("effort", cases, "rival", "min", sort=False).fillna(np.inf)
    return table.mask(table == 0, 1.0)  # a start that was optimal already needs a place on a logarithmic axis


def _shares(table: pd.DataFrame, axes: "Axes | None", label: str) -> "Axes":
    panel, finite = axes_for(1, axes)[0], table.to_numpy()[np.isfinite(table.to_numpy())]
    first, last = (finite.min(), 1.5 * finite.max()) if finite.size else (1.0, 2.0)
    for number, (rival, efforts) in enumerate(table.items()):
        reached = np.sort(efforts[np.isfinite(efforts)])
        shares = np.append(np.arange(len(reached) + 1), len(reached)) / len(efforts)
        panel.step([first, *reached, last], shares, _LINES[number % 4], where="post", label=rival)
    panel.set(xscale="log", xlim=(first, last), ylim=(0, 1.02), xlabel=label, ylabel="share of cases solved")
    panel.legend(frameon=False, fontsize="small")
    return panel


def performance_profile(
    runs: pd.DataFrame,
    axes: "Axes | None" = None,
    measure: str = "seconds",
    by: str | Sequence[str] | None = None,
    tolerance: float = 1e-3,
) -> "Axes":
    """Dolan and Moré's: the share of cases that each rival solves within a factor of the least effort.

    The rivals differ in the columns `by`. A case is solved if the loss is within `tolerance` of the least.
    """
    efforts = _efforts(runs, measure, by, tolerance)
    return _shares(efforts.div(efforts.min(axis=1), axis=0), axes, f"{plain_text(measure)} over the least")


def data_profile(
    runs: pd.DataFrame,
    axes: "Axes | None" = None,
    measure: str = "evaluations",
    by: str | Sequence[str] | None = None,
    tolerance: float = 1e-3,
) -> "Axes":
    """Moré and Wild's: the share of cases that each rival solves within a budget."""
    return _shares(_efforts(runs, measure, by, tolerance), axes, plain_text(measure))


def convergence(runs: pd.DataFrame, axes: "Axes | None" = None, by: str | Sequence[str] | None = None) -> "Axes":
    """The greater of infeasibility and stationarity by iteration, for each run whose solver shows its iterations."""
    runs, panel = _labelled(runs, by, "curve")[0], axes_for(1, axes)[0]
    for number, (rival, curves) in enumerate(runs[runs["curve"].map(len) > 0].groupby("rival", sort=False)["curve"]):
        for k, curve in enumerate(curves):
            panel.semilogy(
                np.maximum(curve, 1e-16),
                ".-",
                color=f"C{number % 10}",
                linewidth=0.8,
                markersize=3,
                label=None if k else rival,
            )
    panel.set(xlabel="iteration", ylabel="KKT error")
    if panel.lines:
        panel.legend(frameon=False, fontsize="small")
    return panel
