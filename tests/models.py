"""Small models that several test files use."""

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc

SHARES = {"a": 0.2, "b": 0.3, "c": 0.5}


def squares(per=None, normalise=True):
    """Three forces with a matched total. Each is in proportion to one over its weight."""
    m = ioc.Static()
    x = m.variable(list(SHARES))
    m.match(ca.sum1(x))
    m.minimize(m.weighted(dict(zip(SHARES, ca.vertsplit(x**2))), per=per, normalise=normalise))
    return m


def shared_forces(count=30, noise=0.0, seed=0, weights=SHARES):
    random = np.random.default_rng(seed)
    inverse = 1 / np.array(list(weights.values()))
    forces = random.uniform(5, 20, (count, 1)) * inverse / inverse.sum()
    return pd.DataFrame(forces + noise * random.normal(size=forces.shape), columns=list(SHARES))


def point_mass(transcription=None, estimate=False):
    """∫ w (x − target)² + u² with x′ = u. The optimum is x = target + (x₀ − target) cosh √w (T − t) / cosh √w T."""
    m = ioc.Trajectory(transcription or ioc.Shooting(40))
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match(m.at_start(x), estimate=estimate)
    m.minimize(m.integral(m.unknown("w", lower=0) * (x - m.given("target")) ** 2 + u**2))
    return m


def approaches(trials=6, w=4.0, noise=0.0, seed=0):
    """Closed-form optima of `point_mass`, with their own durations, sample counts and sample times."""
    random, parts = np.random.default_rng(seed), []
    for trial in range(trials):
        duration, start, target = random.uniform(0.8, 2), random.uniform(-3, -1), random.uniform(0, 2)
        time = np.sort(np.append(random.uniform(0, duration, random.integers(20, 40)), [0, duration]))
        x = target + (start - target) * np.cosh(w**0.5 * (duration - time)) / np.cosh(w**0.5 * duration)
        parts.append(
            pd.DataFrame(
                {
                    "trial": f"t{trial}",
                    "time": time + trial,
                    "x": x + noise * random.normal(size=len(x)),
                    "target": target,
                }
            )
        )
    return pd.concat(parts, ignore_index=True)


def assert_recovers(fit, truth, rtol=1e-6):
    pd.testing.assert_series_equal(
        fit.estimates[list(truth)], pd.Series(truth, dtype=float), rtol=rtol, atol=1e-9, check_names=False
    )
