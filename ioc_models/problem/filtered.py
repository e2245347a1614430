"""Tells noise that went through a low-pass filter from a misfit, though both are smooth."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from ioc_models.problem.residuals import Column
from ioc_solvers import Array

_TRIALS, _PHASES, _SHIFTS = 40, 40, 30
_FADED, _SOON = 0.2, 0.25  # an autocorrelation, and a share of the trial
_UNEVEN = 6.0  # one trial's squared residuals, over the median trial's


def _fades_without_floor(column: Column) -> bool:
    """Beneath a misfit lies white noise, which gives a positive partial autocorrelation at the second lag."""
    residuals, series = column.residuals, column.series
    lags = range(1, max(int(_SOON * len(series) / len(np.unique(series))), 2) + 1)
    correlations = []
    for lag in lags:
        early, late = (part[series[lag:] == series[:-lag]] for part in (residuals[:-lag], residuals[lag:]))
        correlations.append(2 * (early @ late) / (early @ early + late @ late + 1e-300))
        if lag > 1 and correlations[-1] < _FADED:
            first, second = correlations[:2]
            return bool(second - first**2 < 3 * (1 - first**2) / np.sqrt(len(series)))
    return False


def _likeness(shapes: Array) -> float:
    products = np.einsum("acp,bcp->ab", shapes, shapes, optimize=True)
    return float((np.triu(products, 1) ** 2).sum())


def is_filtered_noise(columns: Sequence[Column]) -> bool:
    """Such noise soon forgets its past. And trials share no shape: shifted in time, they are no less alike."""
    trials = reduce(np.intersect1d, [np.unique(column.series) for column in columns])
    if len(trials) < 3 or not all(np.ptp(c.phase) > 0.5 and _fades_without_floor(c) for c in columns):
        return False
    energies = sum(pd.Series(c.residuals**2 / np.mean(c.residuals**2)).groupby(c.series).mean() for c in columns)
    if np.max(energies) > _UNEVEN * np.median(energies):
        return False
    phases, chosen = np.linspace(0, 1, _PHASES), trials[:: 1 + len(trials) // _TRIALS]
    shapes = np.array(
        [[np.interp(phases, c.phase[c.series == k], c.residuals[c.series == k]) for c in columns] for k in chosen]
    )
    shapes /= np.sqrt((shapes**2).mean(axis=(0, 2), keepdims=True))
    shifts = np.random.default_rng(0).integers(_PHASES, size=(_SHIFTS, len(chosen), 1, 1))
    chance = [_likeness(np.take_along_axis(shapes, (np.arange(_PHASES) + shift) % _PHASES, 2)) for shift in shifts]
    return bool(_likeness(shapes) < 1.3 * np.mean(chance) + 3 * np.std(chance))
