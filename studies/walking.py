"""One walking cost for the measured paths of Maroger, Stasse and Watier, validated on left-out subjects.

The data are published at github.com/imaroger/walking_human_trajectory_models. Pass the folder data/Human of that
repository, or a CSV with the columns condition, subject, phase, x_m and y_m.
"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib import pyplot as plt

import ioc_models as ioc
from studies import output

HEADINGS = {"E": 0.0, "N": np.pi / 2, "O": np.pi, "S": -np.pi / 2}
SAMPLES = np.append(np.arange(0, 500, 10), 499)


def read_original(path):
    """One condition: six rows of the group's mean, then six rows per subject, of which x and y come first."""
    blocks = np.loadtxt(path).reshape(-1, 6, 500)[1:, :2, SAMPLES]
    parts = [
        pd.DataFrame({"condition": path.stem, "subject": subject, "phase": SAMPLES / 499, "x_m": x, "y_m": y})
        for subject, (x, y) in enumerate(blocks, 1)
    ]
    return pd.concat(parts, ignore_index=True)


def read_paths(source):
    files = sorted(source.glob("[ENOS]*[0-9].dat")) if source.is_dir() else []
    raw = pd.concat(map(read_original, files), ignore_index=True) if files else pd.read_csv(source)
    paths = raw[["condition", "subject"]].assign(x=raw["x_m"], y=raw["y_m"], start=raw["condition"].str[1:])
    paths["trial"] = paths["condition"] + "/" + paths["subject"].astype(str)
    ends = paths.groupby("trial")[["x", "y"]]
    travel = ends.transform("last") - ends.transform("first")
    # Durations were not published. A second for starting and stopping, and 1 m/s between, is an ordinary pace.
    return paths.assign(
        time=raw["phase"] * (1 + np.hypot(travel["x"], travel["y"])),
        bearing=np.arctan2(travel["y"], travel["x"]),
        start_heading=raw["condition"].str[0].map(HEADINGS),
        goal_heading=np.pi / 2,
    )


def by_length(path):
    points = np.asarray(path, float)
    length = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))
    return np.column_stack([np.interp(np.linspace(0, length[-1], 51), length, column) for column in points.T])


def shapes(paths):
    return {trial: by_length(rows[["x", "y"]]) for trial, rows in paths.groupby("trial")}


def mean_distance(observed, predicted):
    return float(np.mean([np.linalg.norm(observed[trial] - predicted[trial], axis=1).mean() for trial in observed]))


def score(observed, predicted):
    """The mean distance between paths, both resampled to 51 points evenly spaced along their length, in metres."""
    return mean_distance(shapes(observed), shapes(predicted))


def reference_scores(paths):
    """A straight line, and the other subjects' mean path for the condition, shifted to the trial's end points."""
    observed, fraction = shapes(paths), np.linspace(0, 1, 51)[:, None]
    lines = {trial: path[0] + fraction * (path[-1] - path[0]) for trial, path in observed.items()}
    means = {}
    for trial in observed:
        others = [other for other in observed if other != trial and other.split("/")[0] == trial.split("/")[0]]
        mean = np.mean([observed[other] for other in others], axis=0)
        shifts = observed[trial][[0, -1]] - mean[[0, -1]]
        means[trial] = by_length(mean + (1 - fraction) * shifts[0] + fraction * shifts[1])
    return {
        "straight line, as for minimum jerk": mean_distance(observed, lines),
        "other subjects' mean path": mean_distance(observed, means),
    }


def draw(paths, predicted):
    picture, panels = plt.subplots(2, 2, figsize=(10, 9), layout="constrained", sharex=True, sharey=True)
    for panel, (letter, heading) in zip(panels.ravel(), HEADINGS.items()):
        chosen = paths["condition"].str[0] == letter
        for frame, style in (
            (paths, {"color": "0.7", "linewidth": 0.5}),
            (predicted, {"color": "C0", "linewidth": 0.7}),
        ):
            for _, rows in frame[chosen].groupby("trial"):
                panel.plot(rows["x"], rows["y"], **style)
        panel.set(title=f"start heading {np.degrees(heading):.0f}°", aspect="equal", xlabel="x (m)", ylabel="y (m)")
    picture.suptitle("Measured paths (grey), and predictions for left-out subjects (blue)")
    return picture


def candidates():
    """None has a term that depends on the room."""
    sets = {"all costs": (), "no pace": ("pace",)}
    return {
        f"{name}, {knots or 'no'} knots": ioc.library.walking(room=None, knots=knots, without=without)
        for name, without in sets.items()
        for knots in (None, 3)
    }


def left_out(paths, subject):
    """The model is chosen and fitted on the other subjects alone."""
    training, models = paths[paths["subject"] != subject], candidates()
    ranking = ioc.select(models, training, "subject", noise=1, folds=2, score=score)
    chosen = ranking["score"].idxmin()
    return chosen, ioc.fit(models[chosen], training, noise=1).predict(paths[paths["subject"] == subject])


def main():
    options = output.arguments(__doc__, "walking", data=(None, "folder of .dat files, or a CSV"), jobs=(2, "workers"))
    paths = read_paths(options.data)
    scores = reference_scores(paths)
    models = {
        "constant weights, with the room's axes": ioc.library.walking(),
        "constant weights": ioc.library.walking(room=None),
        "constant weights, subjects pooled": ioc.library.walking(per="subject", pool=True, room=None),
        "three knots": ioc.library.walking(room=None, knots=3),
    }
    for name, model in models.items():
        fit = ioc.fit(model, paths, noise=1)
        result = ioc.cross_validate(fit, "subject", score=score, baselines=False, n_jobs=options.jobs)
        scores[name] = result.summary.loc["fitted", "score"]
        print(f"{name}: {scores[name]:.4f} m", flush=True)
    chosen, parts = zip(*Parallel(options.jobs)(delayed(left_out)(paths, each) for each in paths["subject"].unique()))
    scores["chosen inside the cross-validation"] = score(paths, pd.concat(parts))
    print(pd.Series(chosen, name="chosen").value_counts())
    output.table(pd.Series(scores, name="mean distance (m)").to_frame(), options.out, "scores")
    output.figure(draw(paths, pd.concat(parts).sort_index()), options.out, "paths")
    output.figure(ioc.plots.weights_along(fit, table=fit.weights_along(by="subject"))[0].figure, options.out, "weights")
    fit.report(options.out / "report.html")


if __name__ == "__main__":
    main()
