"""Simulated arm movements: the two-bar arm of Projected IOC, planar reaching, and pointing by several subjects."""

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from ioc_models.library import PlanarArm, movement_costs

JOINTS = ["theta1", "theta2"]
TWO_BAR = PlanarArm(lengths=[1, 1.2], masses=[1, 1.5], centres=[0.5, 0.6], inertias=[0.5, 0.7])
GOAL = np.radians([120, 40])
BASES = ("torque", "power", "acctorque")


def two_bar(basis="torque", transcription=None, duration=1.0):
    m = ioc.Trajectory(transcription or ioc.PolynomialPath(degree=6), duration=duration)
    q = m.path(JOINTS)
    dq, ddq = m.der(q), m.der(q, 2)
    m.subject_to(m.at_start(ca.vertcat(q, dq, ddq)) == 0)
    m.subject_to(m.at_end(q) == GOAL)
    m.subject_to(m.at_end(ca.vertcat(dq, ddq)) == 0)
    effort = TWO_BAR.torques(q, dq, ddq) * {"torque": 1, "power": dq, "acctorque": ddq}[basis]
    m.minimize(m.weighted({"shoulder": m.integral(effort[0] ** 2), "elbow": m.integral(effort[1] ** 2)}))
    return m


def two_bar_recording(leading, samples=101):
    """The trajectory with the coefficients (α₆, β₆)."""
    t = np.linspace(0, 1, samples)[:, None]
    angles = GOAL * (10 * t**3 - 15 * t**4 + 6 * t**5) + np.asarray(leading) * t**3 * (t - 1) ** 3
    return pd.DataFrame(angles, columns=JOINTS).assign(trial=0, time=t.ravel())


def leading(fit):
    return fit.coefficients[6].to_numpy()


REACHING_WEIGHTS = {"torque": 0.4, "velocity": 0.2, "hand_velocity": 0.1, "torque_change": 0.2, "jerk": 0.1}


def reaching():
    """After Bečanović, Jovanović and Bonnet: from rest at (π/2, 0) until the tip is at (0.5, 0.5), on 120 nodes."""
    arm = PlanarArm([1, 1], [1, 1], [0.5, 0.5], [1 / 12, 1 / 12])
    m = ioc.Trajectory(ioc.Shooting(119, "euler"), duration=1.2)
    q = m.path(JOINTS, guess=[1.8, -1.2])
    m.subject_to(m.at_start(ca.vertcat(q, m.der(q))) == [np.pi / 2, 0, 0, 0])
    m.subject_to(m.at_end(arm.hand(q)) == 0.5)
    m.minimize(m.weighted(movement_costs(m, arm, q, list(REACHING_WEIGHTS))))
    return m


def with_noise(frame, columns, deviation, seed):
    return frame.assign(
        **dict(
            zip(
                columns,
                (frame[columns] + deviation * np.random.default_rng(seed).normal(size=(len(frame), len(columns))))
                .to_numpy()
                .T,
            )
        )
    )
