"""A two-link arm of which only the hand is recorded."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc

WEIGHTS = {"torque": 0.3, "velocity": 0.68, "jerk": 0.02}
UPPER, FORE = 0.31, 0.27
JOINTS, HAND = ["shoulder", "elbow"], ["hand_x", "hand_y"]


def reaching(guess=None):
    m = ioc.Trajectory(ioc.PolynomialPath(7), duration=1.2)
    q, arm = m.path(JOINTS, guess=guess, angle=True), ioc.library.PlanarArm.human([UPPER, FORE], 70)
    m.match(m.at_start(q), estimate=True)
    m.subject_to(m.at_end(arm.hand(q)) == m.given(["x", "y"]))
    m.subject_to(ca.vertcat(m.at_start(m.der(q)), m.at_end(m.der(q))) == 0)
    m.output(HAND, arm.hand(q))
    m.minimize(m.weighted(ioc.library.movement_costs(m, arm, q, list(WEIGHTS))))
    return m


def tasks(side=1):
    random = np.random.default_rng(0)
    starts = side * random.normal([-1.5, 1.1], 0.12, (6, 2))
    targets = random.uniform([0.3, -0.15], [0.45, 0.3], (6, 2)) * [1, side]
    return pd.DataFrame(np.hstack([starts, targets]), columns=[*JOINTS, "x", "y"])


@pytest.mark.parametrize("guess", [None, [-1.5, 1.1]])
def test_a_cold_solve_takes_no_extra_turn(guess):
    ends = ioc.solve(reaching(guess), WEIGHTS, tasks()).groupby("trial").last()
    elbow = np.arccos((ends.x**2 + ends.y**2 - UPPER**2 - FORE**2) / (2 * UPPER * FORE))
    shoulder = np.arctan2(ends.y, ends.x) - np.arctan2(FORE * np.sin(elbow), UPPER + FORE * np.cos(elbow))
    np.testing.assert_allclose(ends[JOINTS], np.column_stack([shoulder, elbow]), atol=1e-8)


@pytest.mark.parametrize(
    ("guess", "side"), [([-0.5, 1.0], 1), ([-1.5, 1.1], 1), ([1.0, 2.5], 1), ([-2.9, 0.1], 1), (None, 1), (None, -1)]
)
def test_the_hand_gives_the_weights_and_the_angles(guess, side):
    clean = ioc.solve(reaching(), WEIGHTS, tasks(side))
    data = clean.drop(columns=JOINTS)
    data[HAND] += np.random.default_rng(1).normal(0, 5e-4, (len(data), 2))
    fit = ioc.fit(reaching(guess), data)
    intervals = fit.intervals(0.99)
    assert pd.Series(WEIGHTS).between(intervals["lower"], intervals["upper"]).all()
    assert fit.diagnostics.forward_error.max() < 5.3e-4
    turns = (fit.predict(data, unobserved=True)[JOINTS] - clean[JOINTS]).to_numpy() / (2 * np.pi)
    np.testing.assert_allclose(turns, np.round(turns), atol=1e-3)


def test_a_missing_start_is_not_made_up():
    model = reaching()
    misspelt = tasks().rename(columns={"shoulder": "sholder"})
    with pytest.raises(ioc.DataError, match=r"'shoulder' at the start.*sholder"):
        ioc.solve(model, WEIGHTS, misspelt)
    with pytest.raises(ioc.DataError, match=r"'shoulder' at the start.*sholder"):
        ioc.fit(model, ioc.solve(model, WEIGHTS, tasks()[:2])).predict(misspelt)


@pytest.mark.parametrize("seed", range(2))
def test_predictions_for_distant_postures_take_no_extra_turn(seed):
    m = ioc.Trajectory(ioc.PolynomialPath(7, nodes=16), duration=1.0)
    q, arm = m.path(JOINTS, guess=[-0.7, 1.2], angle=True), ioc.library.PlanarArm.human([0.36, 0.47], 70)
    m.match(m.at_start(q))
    m.subject_to([m.at_end(arm.hand(q)[0]) == m.given("x"), ca.vertcat(m.at_start(m.der(q)), m.at_end(m.der(q))) == 0])
    m.minimize(m.weighted(ioc.library.movement_costs(m, arm, q, ["acceleration", "geodesic"])))
    random = np.random.default_rng(seed)

    def trials(posture, count):
        return pd.DataFrame(random.normal(posture, 0.06, (count, 2)), columns=JOINTS).assign(
            x=random.uniform(0.67, 0.75, count)
        )

    fit = ioc.fit(m, ioc.solve(m, {"acceleration": 0.1, "geodesic": 0.9}, trials([-1.7, 2.0], 4)))
    assert fit.predict(trials([-1.5, 0.6], 30)).groupby("trial")[JOINTS].agg(np.ptp).to_numpy().max() < 2.6
