"""Figures 1 to 4 of Colombel, Daney and Charpillet, and their projections under simulated noise.

"Holistic view of Inverse Optimal Control by introducing projections on singularity curves". The paper prints no
numbers to compare with.
"""

import itertools

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import ioc_models as ioc
from studies import output
from studies.arms import BASES, leading, two_bar, two_bar_recording

METHODS = {
    "orthogonal": ioc.Projection(),
    "determinant": ioc.Projection(form="determinant"),
    "iso-weighted": ioc.KKTResidual("svd"),
    "one-level": ioc.OneLevel(),
    "bilevel": ioc.Bilevel(),
}
OBSERVED = [(60, -120), (70, -150), (80, -90), (-13, 22), (-68, 150)]
TRUTH, WHOLE, NEAR = {"shoulder": 0.5, "elbow": 0.5}, (-300, 300, -300, 300), (25, 115, -170, -80)


def projected(model, observed, method):
    return ioc.fit(model, two_bar_recording(observed), METHODS[method], noise=1, check=False)


def optimum(model):
    return leading(ioc.fit(model, ioc.solve(model, TRUTH)))


def cases(model):
    rows = {}
    for observed, method in itertools.product(OBSERVED, METHODS):
        fit = projected(model, observed, method)
        verdict = (
            fit.diagnostics.problems[0][:48]
            if not fit.ok
            else "ok, not the cheapest"
            if fit.diagnostics.cheaper_minima.found
            else "ok"
        )
        rows[str(observed), method] = [*leading(fit), *(fit.values / np.linalg.norm(fit.values)), verdict]
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows), ["α6", "β6", "shoulder", "elbow", "verdict"])


def under_noise(model, seeds):
    centre, rows = optimum(model), []
    for noise, seed, method in itertools.product((1, 3, 10), range(seeds), METHODS):
        observed = centre + noise * np.random.default_rng(seed).normal(size=2)
        fit = projected(model, observed, method)
        error = abs((np.degrees(np.arctan2(fit.values["elbow"], fit.values["shoulder"])) + 45) % 180 - 90)
        rows.append((noise, method, error, np.linalg.norm(leading(fit) - observed), fit.ok))
    table = pd.DataFrame(rows, columns=["noise", "method", "weight error (°)", "distance", "valid"]).groupby(
        ["noise", "method"], sort=False
    )
    return table.median().assign(valid=table["valid"].sum())


def mapped(fit, panel, limits, angle=False):
    plane = ioc.singularity_map(fit, limits, 200)
    values, colours = (plane.angle, "twilight") if angle else (np.log10(plane.determinant**2 + 1e-9), "viridis")
    shades = panel.pcolormesh(plane.first, plane.second, values, cmap=colours)
    panel.contour(plane.first, plane.second, plane.determinant, [0], colors="k" if angle else "w", linewidths=1)
    panel.figure.colorbar(
        shades, ax=panel, label="angle of the weights (°), positive from 0 to 90" if angle else "log₁₀ det JᵀJ"
    )
    panel.set(xlabel="α₆", ylabel="β₆")


def draw(models, folder):
    model = models["torque"]
    fit = projected(model, OBSERVED[0], "orthogonal")
    picture, panels = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    for panel, limits in zip(panels, (WHOLE, NEAR)):
        mapped(fit, panel, limits)
    output.figure(picture, folder, "figure1")
    picture, panel = plt.subplots(figsize=(6, 6), layout="constrained", subplot_kw={"aspect": "equal"})
    ioc.plots.singularity(fit, panel, NEAR)
    for observed, (method, style) in itertools.product(
        OBSERVED[1:3], [("orthogonal", "k:"), ("iso-weighted", "C1-"), ("bilevel", "C4--")]
    ):
        panel.plot(
            *np.array([observed, leading(projected(model, observed, method))]).T,
            style,
            label=method * (observed == OBSERVED[1]),
        )
        panel.plot(*observed, "C3x")
    panel.legend()
    output.figure(picture, folder, "figure2")
    picture, panel = plt.subplots(figsize=(6.5, 5), layout="constrained")
    mapped(fit, panel, WHOLE, angle=True)
    output.figure(picture, folder, "figure3")
    picture, panels = plt.subplots(1, 3, figsize=(13, 4.5), layout="constrained")
    for panel, (name, each) in zip(panels, models.items()):
        ioc.plots.singularity(projected(each, (45, -95), "orthogonal"), panel, (-120, 120, -220, 220)).set_title(name)
    output.figure(picture, folder, "figure4")


def choice_of_basis(models, seeds):
    hits = []
    for (name, model), noise in itertools.product(models.items(), (1, 5)):
        for observed in optimum(model) + noise * np.random.default_rng(0).normal(size=(seeds, 2)):
            ranking = ioc.rank_costs(models, two_bar_recording(observed), noise=1)
            hits.append({"noise": noise, **(ranking[["distance", "first-order distance"]].idxmin() == name), "runs": 1})
    return pd.DataFrame(hits).groupby("noise").sum()


def main():
    options = output.arguments(__doc__, "projected_paper", seeds=(30, "per cell"))
    models = {name: two_bar(name) for name in BASES}
    output.table(cases(models["torque"]), options.out, "projections")
    draw(models, options.out)
    output.table(under_noise(models["torque"], options.seeds), options.out, "under noise")
    output.table(choice_of_basis(models, options.seeds), options.out, "right choices of basis")


if __name__ == "__main__":
    main()
