"""What a problem of the scoreboard is, and where they are listed."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ioc_models as ioc


@dataclass(frozen=True)
class Problem:
    """`record` draws true values and conditions, and returns those values and the exact recordings.

    It never calls ioc_models. The table holds only what the fit may see, and `columns` get the noise.
    """

    name: str
    features: str
    declare: Callable[[], ioc.Model]
    record: Callable[[np.random.Generator], tuple[dict[str, float], pd.DataFrame]]
    columns: list[str]
    noise: float = 0.02  # of each column's spread
    exact_start: bool = False  # the model is pinned to the first sample, so that one gets no noise

    def noisy(self, clean, random):
        spread = clean[self.columns].std().to_numpy() if len(clean) > 1 else clean[self.columns].to_numpy().std()
        noise = self.noise * spread * random.normal(size=(len(clean), len(self.columns)))
        if self.exact_start:
            noise[clean.groupby("trial").cumcount().to_numpy() == 0] = 0
        return clean.assign(**dict((clean[self.columns] + noise).items()))


def around(random, factor=1.5, **typical):
    """Each value times a factor that is log-uniform from 1 / `factor` to `factor`."""
    return {name: value * factor ** random.uniform(-1, 1) for name, value in typical.items()}


def problems(folder):
    """By name, the `PROBLEMS` of every module in "known" or "aside"."""
    package = importlib.import_module(f"{__package__}.{folder}")
    modules = [importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)]
    return {problem.name: problem for module in modules for problem in getattr(module, "PROBLEMS", ())}
