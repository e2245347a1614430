"""The three criteria by which Terekhov and Zatsiorsky (section 4.3) score a free-form cost against a known truth."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from ioc_models.declaration.model import Model
from ioc_models.errors import ModelError
from ioc_models.result import Fit
from ioc_models.results.terms import Terms
from ioc_solvers import Array

__all__ = ["clean_distance", "difference", "new_distance"]

Functions = Mapping[str, Callable[[Array], Array]]


def difference(terms: Functions, truth: Functions, box: pd.DataFrame | None = None) -> float:
    """The relative L2 difference of two additive costs over a box, after the best positive factor and offsets.

    `box` has a row of lower and upper ends for each variable; by default it is that of `fit.terms`.
    A cost that needs a negative factor has maxima where the truth has minima, and scores 1.
    """
    if box is None:
        if not isinstance(terms, Terms):
            raise ModelError("Functions that are not a fit's terms need a box.")
        box = terms.box
    nodes, weights = np.polynomial.legendre.leggauss(64)
    fitted: list[Array] = []
    true: list[Array] = []
    for name, (lower, upper) in zip(box.index, box.to_numpy()):
        x = lower + (upper - lower) * (nodes + 1) / 2
        for functions, into in ((terms, fitted), (truth, true)):
            values = np.asarray(functions[name](x), float)
            into.append((values - weights @ values / 2) * np.sqrt(weights * (upper - lower)))
    ours, theirs = np.concatenate(fitted), np.concatenate(true)
    factor = max(ours @ theirs, 0) / (ours @ ours) if ours.any() else 0.0
    return float(np.linalg.norm(factor * ours - theirs) / np.linalg.norm(theirs))


def _mean_distance(fit: Fit, points: pd.DataFrame, model: Model | None) -> float:
    names = list(fit.terms)
    errors = fit.predict(points, model, check=False)[names].to_numpy() - points[names].to_numpy()
    return float(np.linalg.norm(errors, axis=1).mean())


def clean_distance(fit: Fit, clean: pd.DataFrame, model: Model | None = None) -> float:
    """The mean distance of the predictions from noise-free points, over those points' mean standard deviation.

    It is NaN if some prediction has no minimum.
    """
    return new_distance(fit, clean, model, clean)


def new_distance(fit: Fit, new: pd.DataFrame, model: Model | None, clean: pd.DataFrame) -> float:
    """The same for points under the new constraints of `model`, still over the standard deviation of `clean`."""
    return _mean_distance(fit, new, model) / float(clean[list(fit.terms)].std().mean())
