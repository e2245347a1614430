"""A fit on one screen, as text or as HTML."""

import html
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ioc_models.errors import listed
from ioc_models.problem.residuals import is_exact

if TYPE_CHECKING:
    from ioc_models.result import Fit

_MOST_ROWS = 20
_WIDTH = 100


@dataclass(frozen=True, eq=False)
class Summary:
    title: str
    problems: tuple[str, ...]
    table: pd.DataFrame  # of text
    lines: list[tuple[str, str]]


def _remarks(fit: "Fit", intervals: pd.DataFrame) -> list[str]:
    problem, values = fit.verified.problem, fit.values.to_numpy()
    free_form = {k for form in problem.unknowns.free_forms for k in form.positions}
    lower, upper, widths = (
        problem.restrictions.lower,
        problem.restrictions.upper,
        (intervals.upper - intervals.lower).to_numpy(),
    )
    remarks = []
    for k, name in enumerate(problem.unknowns.names):
        if name in fit.diagnostics.identifiability.undetermined:
            remarks.append("undetermined")
        elif lower[k] == upper[k]:
            remarks.append("fixed")
        elif min(values[k] - lower[k], upper[k] - values[k]) <= 1e-6 * np.nan_to_num(widths[k], posinf=0):
            remarks.append("at its bound")
        else:
            weak = widths[k] > abs(values[k]) and k not in free_form and not is_exact(problem, fit.diagnostics.loss)
            remarks.append("weak" if weak else "")
    return remarks


def _table(fit: "Fit") -> pd.DataFrame:
    estimates, shares = fit.estimates, fit.shares
    intervals = (
        fit._wald(0.95, None, _MOST_ROWS) if fit.ok else pd.DataFrame(np.nan, estimates.index, ["lower", "upper"])
    )
    shown = estimates if fit.ok else fit.values.rename("last value")
    table = shown.map(lambda value: f"{value:.6g}" if np.isfinite(value) else "NaN").to_frame()
    if fit.ok:
        table["95% interval"] = [
            "" if np.isnan(low) else f"{low:.4g} to {high:.4g}" for low, high in intervals.to_numpy()
        ]
    if fit.ok and len(shares) and fit.diagnostics.identifiability.rank:
        table["share of cost"] = [
            f"{share:.1%}" if np.isfinite(share) else "" for share in shares.reindex(estimates.index)
        ]
        if len(estimates) <= _MOST_ROWS:
            ends = fit.share_intervals().dropna()
            texts = pd.Series([f"{low:.1%} to {high:.1%}" for low, high in ends.to_numpy()], ends.index)
            table["its interval"] = texts.reindex(estimates.index, fill_value="")
    table[""] = _remarks(fit, intervals)
    return table


def _learned(fit: "Fit") -> str:
    problem = fit.verified.problem
    weighted = any(
        problem.noise[name] != spread for name, spread in problem.spreads.items() if name not in problem.stated_noise
    )
    freed = any(batch.estimated > len(batch.direct.declaration.of_kind("estimated")) for batch in problem.batches)
    parts = ["each column is weighted by its own error"] * (weighted and fit.method_name == "Search")
    return "; ".join(parts + ["the matched values are taken as noisy, and estimated"] * freed)


def summary_of(fit: "Fit") -> Summary:
    diagnostics, unit = fit.diagnostics, fit.verified.problem.experiments[0].recording.unit
    optimality, identifiability = diagnostics.optimality, diagnostics.identifiability
    errors = listed([f"{name} {error:.3g}" for name, error in diagnostics.errors.items()], 12)
    lines = [
        ("Forward error", f"{errors} (root mean square; {diagnostics.relative_error:.2%} of the spread)"),
        ("Optimality", f"{optimality.minima} of {optimality.trials} {unit}s are strict local minima"),
    ]
    declarations = [experiment.direct.declaration for experiment in fit.verified.problem.experiments]
    unrecorded = [name for each in declarations for name in each.visible_columns if name not in diagnostics.errors]
    if unrecorded:
        lines.insert(1, ("Not recorded", listed(list(dict.fromkeys(unrecorded)), 12)))
    if learned := _learned(fit):
        lines.insert(1, ("Noise", learned))
    if fit.ok and (cheaper := diagnostics.cheaper_minima).found:
        label, own, other = cheaper.found[0]
        lines.append(
            (
                "Other minima",
                f"{len(cheaper.found)} of {cheaper.searched} {unit}s searched are at a minimum that is not "
                "the cheapest. "
                f"In {unit} {label!r} the fitted one costs {own:.6g}, and a cheaper minimum {other:.6g}.",
            )
        )
    lines.append(("Determined", f"{identifiability.rank} of {identifiability.free} free combinations of the unknowns"))
    trade_offs = () if fit.ok and fit._ranges and not identifiability.rank else identifiability.trade_offs
    for names in trade_offs[:4]:
        text = (
            f"{listed(names, 8)} trade off against each other"
            if len(names) > 1
            else f"{names[0]} changes no prediction"
        )
        lines.append(("", text))
    if len(trade_offs) > 4:
        lines.append(("", f"and {len(trade_offs) - 4} more, in fit.diagnostics.identifiability"))
    if trade_offs and fit.ok:
        lines.append(("", "The data may still bound an undetermined unknown: see fit.profile(name)."))
    if fit.ok:
        uncertainty = fit._uncertainty(None)
        lines.append(
            ("Intervals", uncertainty.caution or f"from {uncertainty.basis}")
            if identifiability.rank or not fit._ranges
            else ("Intervals", "the ranges within which the recorded decisions stay optimal")
        )
        if fit._differing:
            lines.append(("", f"The trials differ by {fit._differing.unit} more than chance allows."))
        if fit.verified.problem.restrictions.population:
            for number, (name, row) in enumerate(fit.population().head(_MOST_ROWS).iterrows()):
                text = f"{name} {row['centre']:.4g} ({row['lower']:.4g} to {row['upper']:.4g})"
                lines.append(("" if number else "Population", f"{text}, deviation {row['deviation']:.2g}"))
        if (
            fit._rival
            and (moved := fit.estimates.notna() & (np.abs(fit._rival.shift) > uncertainty.deviation / 2)).any()
        ):
            shown = listed(list(moved.index[moved]), 8)
            lines.append(("", f"They also cover {fit._rival.name}, which fits as well and moves {shown}."))
    lines += [("Note", note) for note in diagnostics.notes]
    done = [step.name for step in diagnostics.steps]
    steps = [name if done.count(name) == 1 else f"{name} ({done.count(name)} times)" for name in dict.fromkeys(done)]
    solvers = dict.fromkeys(step.solver for step in diagnostics.steps if step.solver)
    lines.append(("Steps", listed(steps, 8) + "".join(f"; {solver}" for solver in solvers)))
    method = "the default method" if fit.method_name == "Search" else fit.method_name
    doubts = [
        word
        for word, sure in (("unconfirmed", diagnostics.confirmed), ("unexplained", diagnostics.explained))
        if not sure
    ]
    verdict = "NOT ok" if not fit.ok else f"ok, but {' and '.join(doubts)}" if doubts else "ok"
    title = f"Fit by {method} to {optimality.trials} {unit}{'s' * (optimality.trials > 1)}: {verdict}"
    return Summary(title, diagnostics.problems, _table(fit), lines)


def as_text(fit: "Fit") -> str:
    summary = summary_of(fit)
    parts = [
        summary.title,
        *(textwrap.fill(text, _WIDTH, initial_indent="! ", subsequent_indent="  ") for text in summary.problems),
        "",
    ]
    parts += [line.rstrip() for line in summary.table.head(_MOST_ROWS).to_string().splitlines()]
    if len(summary.table) > _MOST_ROWS:
        parts.append(f"and {len(summary.table) - _MOST_ROWS} more, in fit.estimates")
    parts.append("")
    parts += [
        textwrap.fill(text, _WIDTH, initial_indent=f"{label:15}", subsequent_indent=" " * 15)
        for label, text in summary.lines
    ]
    return "\n".join(parts)


def as_html(fit: "Fit") -> str:
    summary = summary_of(fit)
    problems = "".join(f'<p style="color:#b3261e">{html.escape(text)}</p>' for text in summary.problems)
    rows = "".join(
        f'<tr><th>{label}</th><td style="text-align:left">{html.escape(text)}</td></tr>'
        for label, text in summary.lines
    )
    table = summary.table.to_html(escape=True, border=0)
    # The classes keep a notebook from reading dollar signs in users' names as mathematics.
    title = f"<p><b>{html.escape(summary.title)}</b></p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}{problems}{table}<table>{rows}</table></div>'
