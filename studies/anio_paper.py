"""Sections 4.1, 4.2 and 4.4 of Terekhov and Zatsiorsky, with Figures 1, 2, 4 and 5. The data are simulated.

"Analytical and numerical analysis of inverse optimization problems: conditions of uniqueness and computational
methods". Section 4.3 and Figure 3 are in studies.noise_sweep.
"""

from functools import partial

import casadi as ca
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from scipy.integrate import cumulative_trapezoid

import ioc_models as ioc
from studies import force_sharing as example
from studies import output
from studies.force_sharing import MAIN, NAMES, TRUE

AS_PRINTED = ioc.ANIO("sum", convex=False)
QUARTIC, EXPONENTIAL = ioc.Polynomial(4), ioc.Exponential([0.25, 0.5, 0.75])
TOTAL, MOMENT = example.grid().T
SUBSETS = {"diagonals": np.abs(TOTAL - 15) == np.abs(MOMENT), "edge": (np.abs(TOTAL - 15) == 5) | (np.abs(MOMENT) == 5)}


def fitted(points, basis=QUARTIC, matrix=MAIN, method=AS_PRINTED):
    return ioc.fit(example.model(basis, matrix), points, method, noise=1, check=False)


def distance(fit, points):
    return np.linalg.norm(fit.predict(points, check=False)[NAMES] - points[NAMES], axis=1).mean()


def with_true_second_term(points):
    m = ioc.Static()
    x = m.variable(NAMES)
    m.match(ca.DM(MAIN) @ x)
    m.minimize(m.additive(x[[0, 2]], QUARTIC) + (1 - x[1]) ** 2)
    return ioc.fit(m, points, ioc.ANIO(convex=False), noise=1)


def figures_table(points, extra):
    """Rows of (quantity, the paper's value, ours, how close counts as the same given the paper's rounding)."""
    box, spread = example.box_of(points), points.std().mean()
    rows = [("points", 121, len(points), 0)]
    for name, printed in zip(NAMES, [(0.5, 7.9), (3.3, 9.1), (0.8, 9.2)]):
        rows += [
            (f"box, {name} {end}", value, ours, 0.05) for end, value, ours in zip(box.columns, printed, box.loc[name])
        ]
    for title, basis, printed, percent in (("polynomial", QUARTIC, 0.02, 0.9), ("exponential", EXPONENTIAL, 0.03, 1.3)):
        ours = distance(fitted(points, basis), points)
        rows += [
            (f"mean distance, {title}", printed, ours, 0.005),
            (f"the same in % of the deviation, {title}", percent, 100 * ours / spread, 0.05),
        ]
    rows.append(
        (
            "increase with f2 known, %",
            50,
            100 * (distance(with_true_second_term(points), points) / distance(fitted(points), points) - 1),
            5,
        )
    )
    squared = [make(cost=lambda x: example.true_cost(x, 2)) for make in (example.main_points, example.extra_points)]
    squares = {name: lambda x, f=f: f(x) ** 2 for name, f in TRUE.items()}
    for (title, chosen), printed, printed_squared in zip(SUBSETS.items(), (5.0, 1.7), (9.5, 7.1)):
        terms = example.with_linear_terms(fitted(points[chosen]), extra)
        rows.append((f"difference, {title}, %", printed, 100 * ioc.criteria.difference(terms, TRUE, box), 0.15))
        terms = example.with_linear_terms(
            fitted(squared[0][chosen], ioc.Polynomial(7), method=ioc.ANIO(convex=False)), squared[1]
        )
        rows.append(
            (
                f"difference, squared cost, {title}, %",
                printed_squared,
                100 * ioc.criteria.difference(terms, squares, example.box_of(squared[0])),
                0.15,
            )
        )
    rows.append(
        (
            "mean distance, degree 7",
            np.nan,
            distance(fitted(points, ioc.Polynomial(7), method=ioc.ANIO()), points),
            np.nan,
        )
    )
    rows.append(("mean distance, NOP", np.nan, distance(fitted(points, method=ioc.NOP()), points), np.nan))
    table = pd.DataFrame(rows, columns=["quantity", "paper", "ours", "rounding"]).set_index("quantity")
    same = (table["paper"] - table["ours"]).abs() <= table.pop("rounding")
    return table.assign(
        verdict=np.where(table["paper"].isna(), "not in the paper", np.where(same, "reproduced", "NOT reproduced"))
    )


def violations(points):
    def not_additive(x):
        slopes = ca.gradient(example.true_cost(x), x)
        return example.true_cost(x) + 0.01 * (slopes[0] - 2 * slopes[1] + slopes[2]) ** 2

    m = ioc.Static()
    x = m.variable(NAMES, guess=4)
    m.match(ca.DM(MAIN) @ x)
    m.minimize(not_additive(x))
    gap = np.abs(ioc.solve(m, {}, points) - points).max(axis=None)
    splittable = np.array([[1.0, 1, 1], [1, 0, 1]])
    fits = {
        "4.4.2 one diagonal": fitted(points[::12]),
        "4.4.3 one constraint": fitted(
            example.optimal_points(MAIN[:1], np.linspace(10, 20, 41)[:, None]), matrix=MAIN[:1]
        ),
        "4.4.4 splittable": fitted(
            example.optimal_points(splittable, example.grid() + np.array([4, 10])), matrix=splittable
        ),
    }
    findings = {"4.4.1 not additive": f"Another cost has the same minima, to {gap:.0e}. No fit can tell them apart."}
    return pd.Series(
        findings | {name: fit.diagnostics.problems[0].split(". ")[0] for name, fit in fits.items()}, name="finding"
    ).to_frame()


def surface(panel, points, chosen=None):
    panel.plot_wireframe(*(points[name].to_numpy().reshape(11, 11) for name in NAMES), color="0.6", linewidth=0.6)
    panel.scatter(*(points if chosen is None else points[chosen]).to_numpy().T, s=10)
    panel.set(xlabel="x1", ylabel="x2", zlabel="x3")


def draw_terms(curves, box, margin=0.0):
    """Each curve after the factor and offsets that bring it closest to the truth inside the box (equation 21)."""
    picture, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    inside = {name: np.linspace(*box.loc[name], 100) for name in NAMES}
    for (label, terms), style in zip({"true": TRUE, **curves}.items(), ("k-", "C0--", "C3:")):
        ours, true = (np.concatenate([f[n](inside[n]) - f[n](inside[n]).mean() for n in NAMES]) for f in (terms, TRUE))
        for panel, (name, x) in zip(panels, inside.items()):
            wide = np.linspace(x[0] - margin, x[-1] + margin, 150)
            panel.plot(
                wide,
                (ours @ true) / (ours @ ours) * (terms[name](wide) - terms[name](x).mean()) + TRUE[name](x).mean(),
                style,
                label=label,
            )
    for panel, name in zip(panels, NAMES):
        panel.axvspan(*box.loc[name], color="0.94", zorder=0)
        panel.set(xlabel=name)
    panels[0].legend()
    return picture


def one_constraint():
    """A cost whose slopes are the true ones to the fourth power has the same minima, so no fit can choose."""
    points = example.optimal_points(MAIN[:1], np.linspace(10, 20, 41)[:, None])
    box, other = example.box_of(points), {}
    for name in NAMES:
        x = np.linspace(*box.loc[name], 2000)
        other[name] = partial(
            np.interp, xp=x, fp=cumulative_trapezoid(np.gradient(TRUE[name](x), x) ** 4, x, initial=0)
        )
    return draw_terms(
        {"same minima": other, "NOP, refused": fitted(points, matrix=MAIN[:1], method=ioc.NOP()).terms}, box
    )


def main():
    folder = output.arguments(__doc__, "anio_paper").out
    points, extra = example.main_points(), example.extra_points()
    output.table(figures_table(points, extra), folder, "figures")
    output.table(violations(points), folder, "violated conditions")
    picture = plt.figure(figsize=(6, 5))
    surface(picture.add_subplot(projection="3d"), points)
    output.figure(picture, folder, "figure1")
    curves = {
        title: example.with_linear_terms(fitted(points, b), extra)
        for title, b in (("polynomial", QUARTIC), ("exponential", EXPONENTIAL))
    }
    output.figure(draw_terms(curves, example.box_of(points), margin=2.5), folder, "figure2")
    picture = plt.figure(figsize=(11, 5))
    for k, (title, chosen) in enumerate(SUBSETS.items()):
        surface(picture.add_subplot(1, 2, k + 1, projection="3d", title=title), points, chosen)
    output.figure(picture, folder, "figure4")
    output.figure(one_constraint(), folder, "figure5")


if __name__ == "__main__":
    main()
