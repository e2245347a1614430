"""Pictures of a fit. Each function draws on the matplotlib axes that it is given, or on new ones, and returns them."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ioc_models.errors import ModelError, listed
from ioc_models.inference.profiles import Profile
from ioc_models.problem.inverse import Batch
from ioc_models.reporting.comparisons import convergence, data_profile, performance_profile
from ioc_models.reporting.panels import axes_for, grid, plain_text
from ioc_models.reporting.singularity import singularity_map
from ioc_solvers import Array
from ioc_solvers.arrays import whole_turns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ioc_models.result import Fit

__all__ = [
    "convergence",
    "data_profile",
    "performance_profile",
    "population",
    "predictions",
    "profile",
    "residuals",
    "singularity",
    "terms",
    "weights",
    "weights_along",
]

_MOST_COLUMNS, _MOST_TRIALS, _MOST_ROWS = 24, 30, 3000


def shown_columns(fit: "Fit", columns: Sequence[str] | None = None) -> list[str]:
    recorded = list(fit.diagnostics.errors)
    if columns is not None and not set(columns) <= set(recorded):
        raise ModelError(f"Only recorded columns can be plotted: {listed(recorded, 12)}.")
    return recorded[:_MOST_COLUMNS] if columns is None else list(columns)


def _series(fit: "Fit", column: str) -> Iterator[tuple[Batch, Array, Array, Array]]:
    """Times, observed and predicted values: of each of some trials, or of some rows of a static table together."""
    problem = fit.verified.problem
    for whole, all_states in zip(problem.batches, fit.verified.shown.states):
        if column in whole.recording.columns:
            most = _MOST_TRIALS if whole.recording.unit == "trial" else _MOST_ROWS
            trials = whole.evenly(math.ceil(most / len(problem.batches)))
            batch, state, k = whole.take(trials), all_states.take(trials), whole.recording.columns.index(column)
            recording, observed = batch.recording, batch.recording.values[:, k]
            predicted = batch.sampler.at(state.iterates, state.parameters)[:, k]
            if batch.direct.static:
                yield batch, batch.trials, observed, predicted
                continue
            free = batch.direct.declaration.duration == "free"
            # A plan's givens end with its duration and the time at which it is made.
            scale, offset = recording.givens[recording.trial, -2:].T if recording.plans else (1.0, 0.0)
            times = offset + recording.phase * (
                scale if free or recording.plans else recording.givens[recording.trial, -1]
            )
            if batch.angles[k]:
                observed = observed + whole_turns(predicted - observed)
            shown = np.flatnonzero(~np.isnan(observed) | (not recording.plans))
            for own in np.split(shown, np.flatnonzero(np.diff(recording.series[shown])) + 1):
                yield batch, times[own], observed[own], predicted[own]


def _abscissa(batch: Batch) -> str:
    return "row" if batch.direct.static else "phase" if batch.direct.declaration.duration == "free" else "time"


def predictions(fit: "Fit", axes: "Sequence[Axes] | None" = None, columns: Sequence[str] | None = None) -> "list[Axes]":
    """Recordings as dots and predictions as lines, or one against the other for a static model.

    Without `columns`, the first 24 are shown. Up to 30 trials or 3,000 rows are, evenly chosen.
    """
    names = shown_columns(fit, columns)
    panels = axes_for(len(names), axes)
    for panel, name in zip(panels, names):
        for number, (batch, times, observed, predicted) in enumerate(_series(fit, name)):
            colour = f"C{number % 10}"
            if batch.direct.static:
                panel.plot(observed, predicted, ".", color=colour, markersize=3)
                panel.axline((float(np.nanmean(observed)),) * 2, slope=1, color="0.6", linewidth=0.8, zorder=0)
                panel.set(xlabel=f"observed {plain_text(name)}", ylabel=f"predicted {plain_text(name)}")
            else:
                panel.plot(
                    times, observed, ".", color=colour, markersize=3, alpha=0.6, label=None if number else "observed"
                )
                panel.plot(times, predicted, color=colour, linewidth=1, label=None if number else "predicted")
                panel.set(xlabel=_abscissa(batch), ylabel=plain_text(name))
    if panels[0].get_legend_handles_labels()[0]:
        panels[0].legend(frameon=False, fontsize="small")
    return panels


def residuals(fit: "Fit", axes: "Sequence[Axes] | None" = None, columns: Sequence[str] | None = None) -> "list[Axes]":
    """Observed less predicted. A shape that the trials share is something that the model misses."""
    names = shown_columns(fit, columns)
    panels = axes_for(len(names), axes)
    for panel, name in zip(panels, names):
        panel.axhline(0, color="0.6", linewidth=0.8)
        for batch, times, observed, predicted in _series(fit, name):
            panel.plot(times, observed - predicted, "." if batch.direct.static else ".-", markersize=2, linewidth=0.5)
            panel.set(xlabel=_abscissa(batch), ylabel=f"residual of {plain_text(name)}")
    return panels


def population(fit: "Fit", axes: "Sequence[Axes] | None" = None) -> "list[Axes]":
    """Each group's estimate and interval, beside the centre's interval and the range of the population."""
    table, pooled, intervals = (
        fit.population().head(_MOST_COLUMNS),
        fit.verified.problem.restrictions.population,
        fit._wald(0.95, None),
    )
    assert pooled
    panels = axes_for(len(table), axes)
    for panel, (name, row), positions, positive in zip(panels, table.iterrows(), pooled.positions.T, pooled.positive):
        own = intervals.assign(value=fit.values).iloc[positions]
        reach = 1.96 * row["deviation"] * np.array([-1, 1])
        low, high = row["centre"] * np.exp(reach) if positive else row["centre"] + reach
        panel.axhspan(low, high, color="0.92", label="95% of the population")
        panel.axhspan(row["lower"], row["upper"], color="0.78", label="its centre")
        panel.vlines(np.arange(len(own)), own["lower"], own["upper"])
        panel.plot(own["value"].to_numpy(), "o", markersize=4)
        labels = [plain_text(label[len(str(name)) + 1 : -1]) for label in own.index]
        every = 1 + len(own) // _MOST_TRIALS
        panel.set_xticks(range(0, len(own), every), labels[::every], rotation=90 * (len("".join(labels)) > 25))
        panel.set(xlabel=plain_text(fit.verified.problem.unknowns.symbols[positions[0]].per), ylabel=plain_text(name))
    panels[0].legend(frameon=False, fontsize="small")
    return panels


def weights(fit: "Fit", axes: "Axes | None" = None, intervals: pd.DataFrame | None = None) -> "Axes":
    """The estimates with their 95% intervals, or with the intervals given."""
    table = fit._wald(0.95, None) if intervals is None else intervals
    panel = grid(1, height=1.2 + 0.25 * min(len(table), 60))[0] if axes is None else axes
    estimates, rows = fit.estimates[table.index], np.arange(len(table))
    panel.hlines(rows, table["lower"], table["upper"], linewidth=2)
    panel.plot(estimates, rows, "o", markersize=5)
    panel.set_yticks(
        rows, [plain_text(name) + " (undetermined)" * bool(np.isnan(value)) for name, value in estimates.items()]
    )
    panel.set(ylim=(len(table) - 0.5, -0.5), xlabel="estimate and interval")
    if table["lower"].min() > 0 and estimates.max() > 50 * estimates.min():
        panel.set_xscale("log")
    return panel


def weights_along(fit: "Fit", axes: "Sequence[Axes] | None" = None, table: pd.DataFrame | None = None) -> "list[Axes]":
    """Each varying weight with its band, and last the shares. `table` comes from `fit.weights_along`."""
    table = fit.weights_along() if table is None else table
    names = list(table.index.unique("cost"))[: _MOST_COLUMNS - 1]
    *panels, shares = axes_for(len(names) + 1, axes)
    for number, (panel, name) in enumerate(zip(panels, names)):
        own, colour = table.xs(name, level="cost"), f"C{number % 10}"
        groups = [rows for _, rows in own.groupby(level=0)][:_MOST_TRIALS] if own.index.nlevels > 1 else [own]
        for k, rows in enumerate(groups):
            phases, alpha = rows.index.get_level_values("phase"), 0.25 / len(groups)
            panel.plot(phases, rows["weight"], color=colour)
            panel.fill_between(phases, rows["lower"], rows["upper"], color=colour, alpha=alpha, linewidth=0)
            shares.plot(phases, rows["share"], color=colour, label=None if k else plain_text(name))
            shares.fill_between(
                phases, rows["share lower"], rows["share upper"], color=colour, alpha=alpha, linewidth=0
            )
        panel.set(xlabel="phase", ylabel=f"weight of {plain_text(name)}", ylim=(0, None))
    shares.set(xlabel="phase", ylabel="share of the cost", ylim=(0, 1))
    shares.legend(frameon=False, fontsize="x-small")
    return [*panels, shares]


def terms(fit: "Fit", axes: "Sequence[Axes] | None" = None, band: pd.DataFrame | None = None) -> "list[Axes]":
    """Each term of a free-form cost, dashed outside its box. `band` comes from a bootstrap's `term_band`."""
    panels = axes_for(len(fit.terms), axes)
    for panel, (name, term) in zip(panels, fit.terms.items()):
        lower, upper = term.box
        inside, wider = (
            np.linspace(lower, upper, 100),
            np.linspace(1.1 * lower - 0.1 * upper, 1.1 * upper - 0.1 * lower, 120),
        )
        panel.axvspan(lower, upper, color="0.94", zorder=0)
        panel.plot(wider, term(wider), "--", color="C0", linewidth=0.8)
        panel.plot(inside, term(inside), color="C0")
        if band is not None:
            own = band[band["variable"] == name]
            panel.fill_between(own["x"], own["lower"], own["upper"], alpha=0.3, linewidth=0)
        panel.set(xlabel=plain_text(name), ylabel="cost")
    return panels


def profile(result: Profile, axes: "Axes | None" = None) -> "Axes":
    """The loss along a profile, with the range that stays under its threshold."""
    panel = axes_for(1, axes)[0]
    values = result.table["value"]
    panel.axvspan(max(result.lower, values.min()), min(result.upper, values.max()), color="0.94", zorder=0)
    panel.axhline(result.threshold, color="0.4", linestyle="--", linewidth=0.8)
    panel.plot(values, result.table["loss"], ".-")
    panel.set(xlabel=plain_text(result.name), ylabel="least loss")
    return panel


def singularity(fit: "Fit", axes: "Axes | None" = None, limits: Sequence[float] | None = None) -> "Axes":
    """For two weights and two free polynomial coefficients: the curve det J = 0, the recording and the fit.

    `limits` is (left, right, bottom, top). The curve is solid where both weights are positive.
    """
    panel, plane = axes_for(1, axes)[0], singularity_map(fit, limits)
    panel.contour(plane.first, plane.second, plane.determinant, [0], colors="0.6", linewidths=0.8, linestyles="dashed")
    positive = np.ma.masked_where((plane.angle < 0) | (plane.angle > 90), plane.determinant)
    panel.contour(plane.first, plane.second, positive, [0], colors="C0", linewidths=1.8)
    panel.plot(*np.array([plane.observed, plane.fitted]).T, ":", color="k", linewidth=1)
    panel.plot(*plane.observed, "x", color="C3", label="observed")
    panel.plot(*plane.fitted, "o", color="C2", markersize=4, label="fitted")
    panel.set(
        xlabel=f"leading coefficient of {plain_text(plane.names[0])}",
        ylabel=f"leading coefficient of {plain_text(plane.names[1])}",
    )
    panel.legend(frameon=False, fontsize="small")
    return panel
