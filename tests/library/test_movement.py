"""Weights that vary along the movement, a standing body, and muscles that co-contract."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from studies import varying_weights
from studies.problems import noisy


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("switching", [True, False])
def test_weights_along_independent_movements(switching, seed):
    exact, result = varying_weights.run(switching, seed, 0.0), varying_weights.run(switching, seed)
    assert exact["error of the weights"] < 1e-4
    assert result["covered"] > 0.5
    assert not result["error of the instant"] > 0.03


def drifting(level=0.02, seed=0, last=3.0):
    return noisy(
        varying_weights.movements(lambda phase: (6 - 5 * phase, 1 + (last - 1) * phase, 0.3)), list("xvu"), level, seed
    )


def test_shares_along_add_up_and_survive_saving(tmp_path):
    fit = ioc.fit(varying_weights.model(False), data := drifting(0.0))
    table = fit.weights_along(points=41)
    first = data[data["time"] == 0]
    terms = np.array([6, 1, 0.3]) * (first[list("xvu")] ** 2).sum()
    np.testing.assert_allclose(table.xs(0.0, level="phase")["share"], terms / terms.sum(), atol=1e-4)
    fit.save(tmp_path / "fit.ioc")
    pd.testing.assert_frame_equal(ioc.load(tmp_path / "fit.ioc").weights_along(points=41), table, atol=1e-6)
    assert len(ioc.plots.weights_along(fit)) == 4


def test_smoothness_flattens_the_weights_and_can_be_chosen():
    models = {each: varying_weights.model(False, smoothness=each) for each in (0.0, 1e6)}
    stiff = ioc.fit(models[1e6], drifting()).values.filter(like="miss")
    assert np.ptp(stiff) < 0.05 * stiff.mean()
    assert ioc.select(models, drifting(), folds=2).index[0] == 0


def test_each_subject_has_a_course_of_its_own():
    parts = [drifting(0.01, k, last).assign(subject=k) for k, last in enumerate((2.0, 3.0, 4.5))]
    data = pd.concat([part.assign(trial=part["trial"] + 8 * k) for k, part in enumerate(parts)], ignore_index=True)
    for pool in (False, True):
        table = ioc.fit(varying_weights.model(False, per="subject", pool=pool), data).weights_along(points=3)["weight"]
        ratios = table.xs(("haste", 0.5), level=["cost", "phase"]) / table.xs(("effort", 0.5), level=["cost", "phase"])
        np.testing.assert_allclose(0.3 * ratios, [1.5, 2, 2.75], rtol=0.15)


def test_only_an_integral_has_a_varying_weight():
    m = ioc.Trajectory()
    with pytest.raises(ioc.ModelError, match="'end' is no integral"):
        m.weighted({"end": m.at_end(m.path("q") ** 2)}, knots=3)
    with pytest.raises(ioc.ModelError, match="only along a Trajectory"):
        (static := ioc.Static()).weighted({"a": static.variable("x") ** 2}, knots=3)


@pytest.mark.parametrize("seed", range(3))
def test_the_centre_of_pressure_balances_the_angular_momentum(seed):
    body, motion = ioc.library.StandingBody(1.8, 70, load=10), np.random.default_rng(seed).normal(0, 0.5, (3, 3))
    lengths = 1.8 * np.array([0.246, 0.245, 0.288])
    masses, inertias = np.array([0.093 * 70, 14, 0.678 * 70, 10]), (np.array([0.302, 0.323, 0.496]) * lengths) ** 2

    def posture(time):
        """The centres of the three segments and the load, from the floor under the ankle, and the segments' leans."""
        ankle, knee, hip = motion.T @ [1, time, time**2 / 2]
        leans = np.array([ankle, ankle - knee, ankle - knee + hip])
        links = lengths[:, None] * np.column_stack([np.sin(leans), np.cos(leans)])
        shares = np.array([[0.567, 0, 0], [1, 0.567, 0], [1, 1, 0.626], [1, 1, 1]])
        return shares @ links + [0, 0.039 * 1.8], leans

    (_, _), (places, _), _ = samples = [posture(time) for time in (-1e-4, 0, 1e-4)]
    accelerations, spins = ((early - 2 * now + late) / 1e-8 for early, now, late in zip(*samples))
    forces = masses[:, None] * (accelerations + np.array([0, 9.81]))
    moment = places[:, 0] @ forces[:, 1] - places[:, 1] @ forces[:, 0] - masses[:3] * inertias @ spins
    assert float(body.centre_of_pressure(*map(ca.SX, motion))) == pytest.approx(moment / forces[:, 1].sum(), abs=1e-6)


def test_walking_turns_with_its_room():
    def path(turn):
        x, y = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) @ [2.0, 1.0]
        angles = {"start_heading": turn, "goal_heading": turn + 1, "bearing": turn + np.arctan2(1, 2)}
        ends = pd.DataFrame({"time": [0, 1.5, 3], "x": [0, np.nan, x], "y": [0, np.nan, y]} | angles)
        weights = {"speed": 0.2, "pace": 0.2, "turning": 0.1, "facing away": 0.1, "crossing the axes": 0.4}
        middle = ioc.solve(ioc.library.walking(room=turn), weights, ends).iloc[1]
        return (middle["x"] + 1j * middle["y"]) * np.exp(-1j * turn)

    assert path(0.6) == pytest.approx(path(0.0), abs=1e-6)


def test_tonic_levels_from_the_tables_of_a_muscle_analysis(tmp_path):
    muscles, times = ["biceps", "brachialis", "triceps"], np.linspace(0, 1, 21)
    arms = np.array([0.04, 0.02, -0.025]) * (1 + 0.5 * np.sin(np.outer(times, [3, 5, 7])))
    gains, weights, tonic = np.array([600.0, 900, 800]), np.array([0.5, 0.2, 0.3]), np.array([0.1, 0.15, 0.2])
    activations = tonic + np.cos(9 * times)[:, None] * 0.001 * arms * gains / weights

    def write(name, values, columns=muscles):
        table = pd.DataFrame(np.broadcast_to(values, (21, len(columns))), pd.Index(times, name="time"), columns)
        (tmp_path / name).write_text("version=1\nnRows=21\ninDegrees=yes\nendheader\n" + table.to_csv(sep="\t"))
        return tmp_path / name

    write("arm_MuscleAnalysis_MomentArm_elbow.sto", arms)
    write("arm_MuscleAnalysis_ActiveFiberForceAlongTendon.sto", gains / 2)
    write("arm_MuscleAnalysis_PassiveFiberForceAlongTendon.sto", 0.0)
    torques = write("id.sto", (arms * gains * activations).sum(axis=1, keepdims=True), ["elbow_moment"])
    rows = ioc.read_muscles(
        tmp_path, muscles, ["elbow"], torques=torques, activations=write("emg.sto", activations), analysed_at=0.5
    )
    fit = ioc.fit(ioc.library.muscle_sharing(muscles, ["elbow"], tonic=True), rows)
    np.testing.assert_allclose(fit.estimates, [*tonic, *weights], atol=1e-6)
    with pytest.raises(ioc.DataError, match="MomentArm_wrist"):
        ioc.read_muscles(tmp_path, muscles, ["wrist"])
