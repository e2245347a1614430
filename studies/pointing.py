"""Pointing, simulated to look like a real study, from the laboratory's files to weights that vary along the movement.

Five subjects each point from five postures. A file has two rows of radians at 100 Hz, with 0.5° of noise and long
rests, and each subject has a folder. Only the final horizontal position of the hand is prescribed.
"""

import time

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output

JOINTS = ["shoulder", "elbow"]
TRUTH = {
    "torque": (0.02, 0.01, 0.0),
    "torque_change": (0.002, 0.002, 0.004),
    "velocity": (0.05, 0.02, 0.1),
    "acceleration": (0.1, 0.03, 0.03),
    "jerk": (0.001, 0.002, 0.002),
    "hand_jerk": (0.005, 0.02, 0.03),
    "geodesic": (0.1, 0.3, 0.17),
}


def pointing(knots=3):
    m = ioc.Trajectory(ioc.PolynomialPath(degree=8, nodes=20))
    q = m.path(JOINTS, angle=True, guess=[-0.5, 1.0])
    arm = ioc.library.PlanarArm.human([0.32, 0.27], 70)
    m.match(m.at_start(q), estimate=True)
    m.subject_to(m.at_end(arm.hand(q)[0]) == 0.48)
    m.subject_to([at(ca.vertcat(m.der(q), m.der(q, 2))) == 0 for at in (m.at_start, m.at_end)])
    m.minimize(m.weighted(ioc.library.movement_costs(m, arm, q, list(TRUTH)), knots=knots))
    return m


def analyse(folder, jobs):
    model = pointing()
    recordings = ioc.read(folder / "*/*.csv", model, header=JOINTS, transpose=True, rate=100, labels="{subject}/*.csv")
    movements = ioc.cut_movement(recordings, JOINTS, window=0.5)
    began = time.perf_counter()
    fit = ioc.fit(model, movements)
    print(f"One fit took {time.perf_counter() - began:.1f} s.\n{fit}")
    return fit, ioc.cross_validate(fit, by="subject", baselines=False, n_jobs=jobs)


def simulate(folder):
    random, model = np.random.default_rng(0), pointing()
    truth = {f"{name}@{k}": weight for name, weights in TRUTH.items() for k, weight in enumerate(weights)}
    for subject in range(1, 6):
        (folder / f"subject{subject}").mkdir(exist_ok=True)
        for number, posture in enumerate([(-1.6, 1.6), (-1.9, 0.7), (-1.2, 2.0), (-2.1, 1.9), (-1.5, 0.4)]):
            start = dict(zip(JOINTS, posture + random.normal(0, 0.05, 2)))
            move = ioc.solve(model, truth, pd.DataFrame({"time": np.arange(random.integers(120, 220)) / 100} | start))
            angles = np.pad(move[JOINTS].to_numpy().T, [(0, 0), random.integers(100, 200, 2)], "edge")
            noisy = angles + np.radians(0.5) * random.normal(size=angles.shape)
            np.savetxt(folder / f"subject{subject}" / f"posture{number}.csv", noisy, "%.5f", ",")


def main():
    options = output.arguments(__doc__, "pointing", jobs=(2, "workers"))
    simulate(options.out)
    fit, validation = analyse(options.out, options.jobs)
    output.table(np.degrees(validation.summary.filter(like="error ")), options.out, "held-out error in degrees")
    output.figure(ioc.plots.weights_along(fit)[0].figure, options.out, "weights")
    output.figure(fit.plot()[0].figure, options.out, "movements")


if __name__ == "__main__":
    main()
