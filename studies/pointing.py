"""Pointing, simulated to look like a real study, from the laboratory's files to cross-validated weights.

Five subjects of different size each make 20 movements of 1.4 to 3.3 s, recorded at 100 Hz in degrees with 0.5° of
noise and rest before and after. Only the final horizontal position of the hand is prescribed.
"""

import time

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output

JOINTS = ["shoulder", "elbow"]
TRUTH = {"torque": 0.01, "torque_change": 0.01, "acceleration": 0.2, "jerk": 0.01, "hand_jerk": 0.07, "geodesic": 0.7}


def pointing():
    m = ioc.Trajectory(ioc.PolynomialPath(degree=8, nodes=20))
    q = m.path(JOINTS, angle=True, guess=[-0.5, 1.0])
    arm = ioc.library.PlanarArm.human(m.given(["upper_arm", "forearm"]), m.given("body_mass"))
    m.match(m.at_start(q), estimate=True)
    m.subject_to(m.at_end(arm.hand(q)[0]) == m.given("target"))
    for at in (m.at_start, m.at_end):
        m.subject_to(at(ca.vertcat(m.der(q), m.der(q, 2))) == 0)
    m.minimize(m.weighted(ioc.library.movement_costs(m, arm, q, list(TRUTH))))
    return m


def analyse(files, jobs):
    model = pointing()
    recordings = ioc.read(files, model, degrees=JOINTS)
    movements = ioc.cut_movement(recordings, JOINTS, window=0.5)
    began = time.perf_counter()
    fit = ioc.fit(model, movements)
    print(f"One fit took {time.perf_counter() - began:.1f} s.\n{fit}")
    return fit, ioc.cross_validate(fit, by="subject", baselines=False, n_jobs=jobs)


def simulate(folder):
    random, model, files = np.random.default_rng(0), pointing(), []
    for subject, size in enumerate(np.linspace(0.9, 1.1, 5), 1):
        body = {"subject": subject, "upper_arm": 0.32 * size, "forearm": 0.27 * size, "body_mass": 70 * size**2}
        plan = {
            "shoulder": random.uniform(-2, -1.3, 20),
            "elbow": random.uniform(0.5, 2, 20),
            "duration": random.integers(140, 331, 20) / 100,
        }
        trials = (
            pd.DataFrame(plan | body | {"target": random.uniform(0.65, 0.85, 20) * 0.59 * size})
            .rename_axis("trial")
            .reset_index()
        )
        rows = trials.loc[trials.index.repeat(np.round(100 * trials.pop("duration")).astype(int) + 1)]
        moves = ioc.solve(model, TRUTH, rows.assign(time=rows.groupby("trial").cumcount() / 100).reset_index(drop=True))
        padded = pd.concat(
            move.iloc[np.pad(np.arange(len(move)), random.integers(40, 90, 2), "edge")]
            for _, move in moves.groupby("trial")
        )
        padded["time"] = padded.groupby("trial").cumcount() / 100
        padded[JOINTS] = np.degrees(padded[JOINTS]) + 0.5 * random.normal(size=(len(padded), 2))
        files.append(folder / f"subject{subject}.csv")
        padded.round(4).to_csv(files[-1], index=False)
    return files


def main():
    options = output.arguments(__doc__, "pointing", jobs=(2, "workers"))
    fit, validation = analyse(simulate(options.out), options.jobs)
    table = pd.concat(
        [
            pd.Series(TRUTH, name="truth"),
            fit.estimates,
            fit.intervals(),
            validation.estimates.agg(["min", "max"]).T.add_suffix(" over folds"),
        ],
        axis=1,
    )
    output.table(table, options.out, "weights")
    output.table(np.degrees(validation.summary.filter(like="error ")), options.out, "held-out error in degrees")
    output.figure(fit.plot()[0].figure, options.out, "movements")


if __name__ == "__main__":
    main()
