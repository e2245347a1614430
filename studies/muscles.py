"""Simulated muscle sharing: on random moment arms, and on the elbow flexors of OpenSim's arm26 model.

The geometry is published as r_elbowflexors.mot and f_elbowflexors.mot in the folder data of github.com/BMClab/BMC.
"""

import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output
from studies.arms import with_noise

MUSCLES, JOINTS = [f"m{k}" for k in range(8)], ["shoulder", "elbow"]
WEIGHTS = dict(zip(MUSCLES, np.array([3, 1, 2, 4, 1.5, 2.5, 1, 5]) / 20))
FLEXORS = {"BIClong": 0.2, "BICshort": 0.3, "BRA": 0.5}


def random_rows(count, seed=0):
    """A new moment-arm matrix in each row. Muscles pull in all directions, so about half of them rest."""
    random = np.random.default_rng(seed)
    directions = 2 * np.pi * (np.arange(8) + random.uniform(-0.4, 0.4, (count, 8))) / 8
    arms = random.uniform(0.02, 0.05, (count, 8)) * np.array([np.cos(directions), np.sin(directions)])
    columns = {
        f"{muscle}_{joint}_arm": arms[j, :, k] for j, joint in enumerate(JOINTS) for k, muscle in enumerate(MUSCLES)
    }
    torques = {f"{joint}_torque": random.uniform(-15, 15, count) for joint in JOINTS}
    return pd.DataFrame(columns | torques | {f"{muscle}_gain": 800.0 for muscle in MUSCLES})


def elbow_rows(folder):
    # The files say inDegrees=no, but the angle is in degrees.
    arms, gains = (
        ioc.read(folder / f"{kind}_elbowflexors.mot", list(FLEXORS), degrees="r_elbow_flex") for kind in "rf"
    )
    rows = pd.concat([arms[list(FLEXORS)].add_suffix("_elbow_arm"), gains[list(FLEXORS)].add_suffix("_gain")], axis=1)
    strength = (arms[list(FLEXORS)] * gains[list(FLEXORS)]).sum(axis=1)
    return pd.concat([rows.assign(elbow_torque=effort * strength) for effort in (0.2, 0.45, 0.7)], ignore_index=True)


def main():
    options = output.arguments(__doc__, "muscles", geometry=(None, "folder of the two .mot files"))
    model, rows = ioc.library.muscle_sharing(MUSCLES, JOINTS), []
    for count in (100, 400, 1600, 6400):
        clean = ioc.solve(model, WEIGHTS, random_rows(count)).filter(regex="^(?!.*_force)")
        errors = [
            (ioc.fit(model, with_noise(clean, MUSCLES, noise, seed)).estimates - pd.Series(WEIGHTS)).abs().max()
            for noise, seed in [(0, 0), *((0.02, s) for s in range(5))]
        ]
        rows.append(
            {
                "rows": count,
                "at zero": (clean[MUSCLES] < 1e-9).to_numpy().mean(),
                "error, no noise": errors[0],
                "error, noise 0.02": np.median(errors[1:]),
            }
        )
    output.table(pd.DataFrame(rows), options.out, "largest weight error", index=False)

    model, truth = ioc.library.muscle_sharing(list(FLEXORS), ["elbow"], exponent="free"), FLEXORS | {"exponent": 2.6}
    clean = ioc.solve(model, truth, elbow_rows(options.geometry)).filter(regex="^(?!.*_force)")
    noisy = ioc.fit(model, with_noise(clean, list(FLEXORS), 0.01, 0))
    columns = {"truth": pd.Series(truth), "no noise": ioc.fit(model, clean).estimates, "noise 0.01": noisy.estimates}
    output.table(pd.concat([pd.DataFrame(columns), noisy.intervals()], axis=1), options.out, "elbow")


if __name__ == "__main__":
    main()
