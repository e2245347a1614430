"""How often the default fit, with no guess, is as good as the truth on simulated recordings of many kinds.

A run is right if the fit is accepted and its loss is at most 15% above the loss of the true trajectories.
"""

import contextlib
import time
import warnings
import zlib

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed
from tqdm import tqdm

import ioc_models as ioc
from studies import output
from studies.scoreboard.problem import problems

RIGHT = 1.15


def exact_recordings(folder, name, seed):
    problem, random = problems(folder)[name], np.random.default_rng([zlib.crc32(name.encode()), seed])
    for _ in range(3):
        with contextlib.suppress(RuntimeError):  # IPOPT found no demonstration for these values, so draw others
            return problem.record(random)
    return problem.record(random)


def loss_ratio(fit, data, clean, columns):
    """The fit's loss over the truth's, with every column in units of its spread."""
    if len(data) == 1:  # its columns share one noise
        return (fit.diagnostics.forward_error**2).sum() / ((data[columns] - clean[columns]) ** 2).sum().sum()
    # The spread of a control that never leaves its bound is the rounding of IPOPT.
    columns = [name for name in columns if clean[name].std() > 1e-6 * clean[name].abs().max()]
    spreads, errors = data[columns].std(), fit.diagnostics.forward_error
    fitted = (data[columns].count() * (errors[columns] / spreads) ** 2).sum()
    return fitted / (((data[columns] - clean[columns]) / spreads) ** 2).sum().sum()


def run(folder, name, seed, recordings=exact_recordings, method=None):
    problem = problems(folder)[name]
    clean = recordings(folder, name, seed)[1]
    data, began = problem.noisy(clean, np.random.default_rng(seed)), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = ioc.fit(problem.declare(), data, method, check=False)
        except (ioc.DataError, ioc.FitError) as error:
            return {"problem": name, "seed": seed, "right": False, "refused": True, "message": str(error)}
    seconds, ratio = time.process_time() - began, loss_ratio(fit, data, clean, problem.columns)
    right = fit.ok and ratio <= RIGHT
    # The first release has neither verdict, and is scored by this study too.
    confirmed, explained = (fit.ok and getattr(fit.diagnostics, word, True) for word in ("confirmed", "explained"))
    return {
        "problem": name,
        "seed": seed,
        "right": right,
        "refused": not fit.ok,
        "wrong but confirmed": confirmed and not right,
        "wrong but explained": explained and not right,
        "right but unexplained": right and not explained,
        "loss ratio": ratio,
        "seconds": seconds,
    }


def summary(runs):
    counts = runs.drop(columns=["seed", "loss ratio", "seconds", "message"], errors="ignore").groupby("problem").sum()
    table = counts.astype(int).assign(runs=runs.groupby("problem").size())
    table.loc["all"] = table.sum()
    return table.assign(seconds=runs.groupby("problem")["seconds"].median().round(2))


def main():
    options = output.arguments(
        __doc__,
        "scoreboard",
        problems=("known", '"known" or "aside"'),
        only=("", "some problems, joined by commas"),
        runs=(10, "per problem"),
        first=(0, "seed"),
        n_jobs=(2, "workers"),
        without=("", "start rules to leave out, joined by commas"),
        cache=("", "folder that keeps the recordings"),
    )
    method = None
    if options.without:
        names = options.without.split(",")
        method = ioc.Search(starts=[rule for rule in ioc.Search().starts if type(rule).__name__ not in names])
    recordings = Memory(options.cache or None, verbose=0).cache(exact_recordings)
    tasks = [
        delayed(run)(options.problems, name, seed, recordings, method)
        for name in (options.only.split(",") if options.only else problems(options.problems))
        for seed in range(options.first, options.first + options.runs)
    ]
    results = Parallel(options.n_jobs, return_as="generator")(tasks)
    runs = pd.DataFrame(tqdm(results, "scoreboard", len(tasks), leave=False, disable=None))
    runs.to_csv(options.out / f"{options.problems} runs.csv", index=False)
    output.table(summary(runs), options.out, options.problems)


if __name__ == "__main__":
    main()
