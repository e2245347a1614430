"""One person's five measured squats, from an OpenSim file to a report, with the descent and the rise as stages.

The file is Moco/exampleSquat/squats1_videoAndMocap.mot of github.com/stanfordnmbl/opencap-processing.
A prediction reads a left-out squat's duration, its postures at both ends, and its lowest posture with its instant.
Balance is not imposed by default: under a rigid trunk and no arms, the measured angles themselves break it.
"""

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output
from studies.grasping import between_ends, mean_of_others, minimum_jerk

JOINTS = ["ankle", "knee", "hip"]
BODY = ioc.library.StandingBody(height=1.8, mass=75)  # the file states neither


def read(path):
    measured = ["ankle_angle_r", "knee_angle_r", "pelvis_tilt", "lumbar_extension"]
    table = ioc.read(path, ["time", *measured], angles=measured)
    ankle, knee, tilt, lumbar = (table[name] for name in measured)
    # The model's trunk is rigid, so it leans as the pelvis does, and half the bend of the spine more.
    table = table[["time"]].assign(ankle=ankle, knee=knee, hip=knee - ankle - tilt - lumbar / 2)
    squats = ioc.split_cycles(table, "knee", into="trial")
    squats = squats[squats.groupby("trial")["knee"].transform("max") > 1]
    lowest = squats.loc[squats.groupby("trial")["knee"].idxmax()].set_index("trial")
    lowest["time"] -= squats.groupby("trial")["time"].first()
    return squats[["trial", "time", *JOINTS]].join(lowest[["time", *JOINTS]].add_prefix("lowest "), on="trial")


def squatting(switch=(), balanced=False):
    m = ioc.Trajectory(ioc.Collocation(pieces=12))
    q = m.path(JOINTS, angle=True)
    dq, ddq = m.der(q), m.der(q, 2)
    m.event("bottom", at=m.given("lowest time"))
    m.match(ca.vertcat(m.at_start(q), m.at_end(q)), estimate=False)
    m.subject_to(
        [m.at_start(dq) == 0, m.at_end(dq) == 0, m.at("bottom", q) == m.given([f"lowest {j}" for j in JOINTS])]
    )
    if balanced:
        m.subject_to(BODY.balance(q, dq, ddq), "balance")
    costs = {
        f"{joint} torque": torque**2 / 1e4 for joint, torque in zip(JOINTS, ca.vertsplit(BODY.torques(q, dq, ddq)))
    }
    costs |= {"speed": ca.sumsqr(dq) / 10, "acceleration": ca.sumsqr(ddq) / 1e3}
    m.minimize(m.weighted({name: m.integral(cost) for name, cost in costs.items()}, switch=switch, least=1e-4))
    return m


def error(observed, predicted):
    return float(np.degrees(np.sqrt(np.mean((observed[JOINTS] - predicted[JOINTS]) ** 2))))


def baselines(squats):
    """Each stage is a movement of its own."""
    rising = squats["time"] - squats.groupby("trial")["time"].transform("first") > squats["lowest time"]
    stages = [rows for _, rows in squats.groupby(rising)]
    return {
        "minimum jerk": error(squats, pd.concat(between_ends(rows, JOINTS, minimum_jerk) for rows in stages)),
        "mean of the other squats": error(squats, pd.concat(mean_of_others(rows, JOINTS) for rows in stages)),
    }


def main():
    options = output.arguments(
        __doc__, "squat", data=(None, "the .mot file"), jobs=(2, "workers"), balance=(0, "1 imposes it")
    )
    squats = read(options.data)
    errors = baselines(squats)
    for name, switch in (("constant weights", ()), ("weights by stage", "bottom")):
        fit = ioc.fit(squatting(switch, options.balance), squats, noise=0.03)
        errors[name] = error(squats, ioc.cross_validate(fit, baselines=False, n_jobs=options.jobs).predictions[0])
    output.table(pd.Series(errors).to_frame("held-out error (°)"), options.out, "errors")
    output.figure(fit.plot()[0].figure, options.out, "squats")
    output.figure(ioc.plots.weights_along(fit)[0].figure, options.out, "weights")
    fit.report(options.out / "report.html")


if __name__ == "__main__":
    main()
