"""How often the default 95% intervals cover the truth, over simulated data sets. No fit is told its noise."""

import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.signal import lfilter
from tqdm import tqdm

import ioc_models as ioc
from studies import arms, output
from studies.problems import CARTPOLE


def cases():
    """Name, model, truth, clean data, noise by column, its serial correlation, and whether it spares t = 0."""
    clean, uneven = CARTPOLE.simulate(), {"x": 0.004, "q": 0.03, "dx": 0.02, "dq": 0.08, "u": 0.05}
    yield "cart-pole, 5 trials", CARTPOLE.model(), CARTPOLE.truth, clean, uneven, 0, True
    yield (
        "cart-pole, noisy start estimated",
        CARTPOLE.model(estimate_start=True),
        CARTPOLE.truth,
        clean,
        uneven,
        0,
        False,
    )
    few = CARTPOLE.with_trials(3).simulate()
    yield "cart-pole, 3 trials, noisy start matched", CARTPOLE.model(), CARTPOLE.truth, few, uneven, 0, False
    model, truth = arms.two_bar(), {"shoulder": 0.6, "elbow": 0.4}
    yield "two-bar arm, 1 trial", model, truth, ioc.solve(model, truth), {"theta1": 0.005, "theta2": 0.02}, 0, False
    model, truth = ioc.library.finger_sharing(list("abcd"), [-3, -1, 1, 3]), dict(zip("abcd", (0.1, 0.2, 0.3, 0.4)))
    clean = ioc.solve(
        model, truth, pd.DataFrame(np.random.default_rng(0).uniform(2, 10, (60, 4)), columns=list("abcd"))
    )
    yield "force sharing, 60 rows", model, truth, clean, dict(zip("abcd", (0.05, 0.2, 0.1, 0.02))), 0, False
    yield (
        "cart-pole, 20 trials, correlated",
        CARTPOLE.model(),
        CARTPOLE.truth,
        CARTPOLE.with_trials(20).simulate(),
        uneven,
        0.9,
        True,
    )


def covered(model, truth, clean, noise, correlation, exact_start, seed):
    trials = clean["trial"].nunique() if "trial" in clean else len(clean)
    white = np.random.default_rng(seed).normal(size=(trials, len(clean) // trials, len(noise)))
    errors = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white, axis=1) * list(noise.values())
    errors[:, 0] *= not exact_start
    data = clean.copy()
    data[list(noise)] += errors.reshape(len(clean), -1)
    with warnings.catch_warnings(action="ignore", category=ioc.TrustWarning):
        intervals = ioc.fit(model, data).intervals()
    return pd.Series(truth).between(intervals["lower"], intervals["upper"])


def main():
    options = output.arguments(__doc__, "coverage", runs=(400, "data sets per case"), jobs=(2, "workers"))
    rows = {}
    for name, *case in cases():
        hits = pd.DataFrame(
            Parallel(options.jobs)(
                delayed(covered)(*case, seed) for seed in tqdm(range(options.runs), name, disable=None)
            )
        ).mean()
        rows[name] = {"all unknowns": 100 * hits.mean(), "least": 100 * hits.min(), "greatest": 100 * hits.max()}
    output.table(pd.DataFrame(rows).T, options.out, "coverage in percent")


if __name__ == "__main__":
    main()
