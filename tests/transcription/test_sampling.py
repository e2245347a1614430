"""Samples that do not fall exactly on the nodes of a shooting grid."""

import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from tests.models import assert_recovers, point_mass

STEPS, DURATION = 12, 1.0


def recorded(times):
    """The discrete optimum at these times: the control holds over a step, so the state moves in a straight line."""
    model = point_mass(ioc.Shooting(STEPS))
    grid = np.linspace(0, DURATION, STEPS + 1)
    nodes = ioc.solve(model, {"w": 4.0}, pd.DataFrame({"time": grid, "x": -2.0, "target": 1.0}))
    held = np.diff(nodes["x"]) / np.diff(grid)
    step = np.floor(times * STEPS + 1e-9).astype(int)
    control = np.append(held, np.nan)[step]
    return model, pd.DataFrame({"time": times, "x": np.interp(times, grid, nodes["x"]), "u": control, "target": 1.0})


@pytest.mark.parametrize("per_step", [1, 4])
@pytest.mark.parametrize(
    ("stored", "rtol"),
    [(lambda t: t.astype("float32"), 1e-5), (lambda t: t + 1.7e9, 1e-5), (lambda t: t.round(3), 2e-3)],
    ids=["float32", "clock time", "milliseconds"],
)
def test_rounded_times_keep_their_controls(per_step, stored, rtol):
    model, data = recorded(np.linspace(0, DURATION, per_step * STEPS + 1))
    assert_recovers(ioc.fit(model, data.assign(time=stored(data["time"]))), {"w": 4.0}, rtol=rtol)


@pytest.mark.parametrize("count", [14, 26, 1201, 1000])
def test_exact_times_just_before_a_node_keep_the_earlier_control(count):
    model, data = recorded(np.linspace(0, DURATION, count))
    assert_recovers(ioc.fit(model, data), {"w": 4.0})
