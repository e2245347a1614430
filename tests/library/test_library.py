"""The ready bodies and models."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from ioc_models.library import PlanarArm, Robot, movement_costs
from studies import muscles, robot, walking
from studies.arms import TWO_BAR
from tests.conftest import OUTSIDE
from tests.models import assert_recovers


def numbers(expression):
    return ca.evalf(expression).full().ravel()


def two_bar_torques(q, dq, ddq):
    """Appendix I of Colombel, Daney and Charpillet, "On the Reliability of Inverse Optimal Control"."""
    cos, sin, outer = np.cos(q[1]), np.sin(q[1]), 9.81 * 0.9 * np.cos(q[0] + q[1])
    shoulder = (3.49 + 1.8 * cos) * ddq[0] + (1.24 + 0.9 * cos) * ddq[1] - 0.9 * sin * (2 * dq[0] * dq[1] + dq[1] ** 2)
    return [
        shoulder + 9.81 * 2 * np.cos(q[0]) + outer,
        (1.24 + 0.9 * cos) * ddq[0] + 1.24 * ddq[1] + 0.9 * sin * dq[0] ** 2 + outer,
    ]


@pytest.mark.parametrize("seed", range(3))
def test_two_links_against_the_closed_form(seed):
    motion = np.random.default_rng(seed).normal(size=(3, 2))
    np.testing.assert_allclose(numbers(TWO_BAR.torques(*map(ca.SX, motion))), two_bar_torques(*motion))


def test_four_links_against_lagrange():
    random = np.random.default_rng(0)
    lengths, masses, centres, inertias = random.uniform(0.3, 1, (4, 4))
    q, dq, ddq = (ca.SX.sym(name, 4) for name in "qva")
    lagrangian, joint = 0, ca.SX.zeros(2)
    for k in range(4):
        direction = ca.vertcat(ca.cos(ca.sum1(q[: k + 1])), ca.sin(ca.sum1(q[: k + 1])))
        centre, joint = joint + centres[k] * direction, joint + lengths[k] * direction
        lagrangian += (
            masses[k] * (ca.sumsqr(ca.jtimes(centre, q, dq)) / 2 - 9.81 * centre[1])
            + inertias[k] * ca.sum1(dq[: k + 1]) ** 2 / 2
        )
    expected = ca.jtimes(ca.gradient(lagrangian, dq), ca.vertcat(q, dq), ca.vertcat(dq, ddq)) - ca.gradient(
        lagrangian, q
    )
    arm = PlanarArm(lengths, masses, centres, inertias)
    errors = ca.Function("errors", [q, dq, ddq], [ca.vertcat(arm.torques(q, dq, ddq) - expected, arm.hand(q) - joint)])
    np.testing.assert_allclose(errors(*random.normal(size=(3, 4))).full(), 0, atol=1e-12)


def test_human_arm_held_level():
    still = ca.SX.zeros(2)
    elbow = 70 * 9.81 * 0.022 * 0.682 * 0.25
    shoulder = elbow + 70 * 9.81 * 0.3 * (0.028 * 0.436 + 0.022)
    np.testing.assert_allclose(
        numbers(PlanarArm.human([0.3, 0.25], 70).torques(still, still, still)), [shoulder, elbow]
    )


def test_movement_costs_of_one_link():
    """q = t³ for one second, on a link of length 2 whose inertia about the joint is 3, without gravity."""
    m = ioc.Trajectory(ioc.PolynomialPath(5), duration=1.0)
    q = m.path("q")
    costs = movement_costs(m, PlanarArm([2], [2], [1], [1], gravity=0), q, smoothing=1e-9)
    m.output(list(costs), list(costs.values()))
    m.minimize(m.integral((q - m.time**3) ** 2))
    expected = {
        "torque": 108,
        "torque_change": 324,
        "velocity": 1.8,
        "acceleration": 12,
        "jerk": 36,
        "hand_velocity": 7.2,
    }
    expected |= {
        "power": 54**2 / 7,
        "work": 13.5,
        "geodesic": 3**0.5,
        "hand_jerk": 4 * (36 - 324 / 7 + 729 / 13 + 54**2 / 7),
    }
    assert ioc.solve(m).iloc[0][list(expected)].to_dict() == pytest.approx(expected, rel=1e-6)


def test_passive_force_takes_its_part_of_the_torque():
    model = ioc.library.muscle_sharing(["p", "q"], ["j"], passive=True)
    row = {"p_gain": 100, "q_gain": 100, "p_passive": 10, "q_passive": 0, "p_j_arm": 0.1, "q_j_arm": 0.1, "j_torque": 5}
    solved = ioc.solve(model, {"p": 0.25, "q": 0.75}, row)
    np.testing.assert_allclose(solved[["p", "q", "p_force", "q_force"]], [[0.3, 0.1, 40, 10]])
    assert_recovers(ioc.fit(model, solved.drop(columns=["p", "q"])), {"p": 0.25, "q": 0.75})


@pytest.mark.outside_data
def test_weights_and_exponent_on_the_elbow_geometry():
    model, truth = (
        ioc.library.muscle_sharing(list(muscles.FLEXORS), ["elbow"], exponent="free"),
        muscles.FLEXORS | {"exponent": 2.6},
    )
    assert_recovers(ioc.fit(model, ioc.solve(model, truth, muscles.elbow_rows(OUTSIDE / "data" / "elbow"))), truth)


def test_urdf_against_the_closed_form(tmp_path):
    (tmp_path / "arm.urdf").write_text(robot.chain_urdf([("0 -1 0", 1, 1, 0.5, 0.5), ("0 -1 0", 1.2, 1.5, 0.6, 0.7)]))
    arm, motion = (
        Robot(tmp_path / "arm.urdf", ["joint0", "joint1"], "tip"),
        np.random.default_rng(0).normal(size=(3, 2)),
    )
    np.testing.assert_allclose(numbers(arm.torques(*map(ca.SX, motion))), two_bar_torques(*motion))
    np.testing.assert_allclose(numbers(arm.hand(ca.SX(motion[0])))[[0, 2]], numbers(TWO_BAR.hand(ca.SX(motion[0]))))


def test_seven_joints(tmp_path):
    assert_recovers(ioc.fit(*robot.reaches(tmp_path, 2)), robot.WEIGHTS)


@pytest.mark.outside_data
def test_walking_predicts_left_out_subjects():
    paths = walking.read_paths(OUTSIDE / "data" / "walking" / "paths.csv")
    held = paths[paths["subject"] > 3]
    fit = ioc.fit(ioc.library.walking(), paths[paths["subject"] <= 3], noise=1)
    assert (
        walking.score(held, fit.predict(held))
        < 0.85 * walking.reference_scores(held)["straight line, as for minimum jerk"]
    )


@pytest.mark.outside_data
def test_original_walking_files_read_as_the_table():
    folder = OUTSIDE / "data" / "walking"
    original, table = (
        walking.read_paths(folder).query("subject <= 7"),
        walking.read_paths(folder / "paths.csv").query("condition == 'N1515'"),
    )
    pd.testing.assert_frame_equal(original, table.reset_index(drop=True), atol=1e-3)
