"""One person's 45 measured reaches to grasp, from the publisher's file to a report.

The file is data/rtgData.txt of Carlo Campagnoli's R package, github.com/ccamp83/kinesis.
A prediction reads the duration and both ends of a left-out reach, and nothing between them.
"""

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output

AXES = ["x", "y", "z"]


def read(path):
    names = {"trialN": "trial", "globalTime": "time", **{f"index{axis.upper()}raw": axis for axis in AXES}}
    table = ioc.read(path, ["time", *AXES], columns=names, scale=dict.fromkeys(["time", *AXES], 1e-3))
    # While the fingers are hidden, the file repeats their last position.
    reaches = ioc.cut_movement(table, AXES)
    inner = reaches["trial"].duplicated() & reaches["trial"].duplicated(keep="last")
    reaches.loc[inner & (reaches["fingersOccluded"] == 1), AXES] = np.nan
    return reaches[["trial", "time", *AXES, "RelDepthObj"]]


def reaching(knots=None):
    """Each axis has its own cost of speed and of distance from the goal, since the hand rises before it advances."""
    m = ioc.Trajectory(ioc.PolynomialPath(degree=11))
    hand = m.path(AXES)
    m.match(ca.vertcat(m.at_start(hand), m.at_end(hand)), estimate=False)
    m.subject_to([at(m.der(hand)) == 0 for at in (m.at_start, m.at_end)])
    pace = m.duration  # costs in the phase, so that a slow reach has the shape of a quick one
    costs = {"jerk": ca.sumsqr(m.der(hand, 3)) * pace**6 / 1e4}
    for axis, position in zip(AXES, ca.vertsplit(hand)):
        costs |= {
            f"speed {axis}": (m.der(position) * pace) ** 2 / 10,
            f"miss {axis}": (position - m.given(f"goal {axis}")) ** 2,
        }
    m.minimize(m.weighted({name: m.integral(cost) for name, cost in costs.items()}, knots=knots, least=1e-6))
    return m


def between_ends(table, columns, shape):
    """`shape` of the phase, stretched between each trial's own ends."""
    trials = table.groupby("trial")
    first, last = (trials[["time", *columns]].transform(end) for end in ("first", "last"))
    phase = (table["time"] - first["time"]) / (last["time"] - first["time"])
    return table.assign(**dict((first[columns] + (last - first)[columns].mul(shape(phase), axis=0)).items()))


def minimum_jerk(phase):
    return 10 * phase**3 - 15 * phase**4 + 6 * phase**5


def mean_of_others(table, columns):
    """The other trials' mean departure from the line between their ends, added to each trial's own line."""
    lines, grid = between_ends(table, columns, lambda phase: phase), np.linspace(0, 1, 101)
    bends = (table[columns] - lines[columns]).interpolate().assign(trial=table["trial"], time=table["time"])
    phases = bends.groupby("trial")["time"].transform(lambda time: (time - time.min()) / np.ptp(time))
    courses = {
        trial: np.array([np.interp(grid, phases[rows.index], rows[name]) for name in columns])
        for trial, rows in bends.groupby("trial")
    }
    for trial, rows in bends.groupby("trial"):
        mean = np.mean([course for other, course in courses.items() if other != trial], axis=0)
        lines.loc[rows.index, columns] += np.array([np.interp(phases[rows.index], grid, own) for own in mean]).T
    return lines


def error(observed, predicted):
    """The root mean square distance, in mm."""
    return 1000 * float(np.sqrt(3 * np.nanmean((observed[AXES] - predicted[AXES]) ** 2)))


def main():
    options = output.arguments(__doc__, "grasping", data=(None, "the file of reaches"), jobs=(2, "workers"))
    reaches = read(options.data)
    reaches = reaches.join(reaches.groupby("trial")[AXES].transform("last").add_prefix("goal "))
    errors = {
        "minimum jerk": error(reaches, between_ends(reaches, AXES, minimum_jerk)),
        "mean of the other reaches": error(reaches, mean_of_others(reaches, AXES)),
    }
    for name, knots in (("constant weights", None), ("three knots", 3)):
        fit = ioc.fit(reaching(knots), reaches, noise=0.01)
        errors[name] = error(reaches, ioc.cross_validate(fit, baselines=False, n_jobs=options.jobs).predictions[0])
    output.table(pd.Series(errors).to_frame("held-out error (mm)"), options.out, "errors")
    output.figure(fit.plot()[0].figure, options.out, "reaches")
    output.figure(ioc.plots.weights_along(fit)[0].figure, options.out, "weights")
    fit.report(options.out / "report.html")


if __name__ == "__main__":
    main()
