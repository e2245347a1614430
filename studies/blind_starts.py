"""How often the default fit reaches the best fit from a blind start, on simulated data with 2% noise.

Each run has its own noise, and a start with every unknown log-uniform on 0.1 to 10. The best fit is the lowest loss
that the default, or a local method started at the truth, finds for those data, and a run reaches it within 0.1%.
With --wide, the local method also starts from that many inertias of the quadrotor, from 1e-6 to 100.
"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

import ioc_models as ioc
from studies import arms, output
from studies.problems import PUBLISHED, noisy


def cases():
    for problem in PUBLISHED:
        yield problem.name, problem.model(), problem.simulate(), problem.columns, problem.truth
    model = arms.reaching()
    yield "reaching", model, ioc.solve(model, arms.REACHING_WEIGHTS), arms.JOINTS, arms.REACHING_WEIGHTS


def far_inertias(truth, count, seed):
    random = np.random.default_rng([2, seed])
    for _ in range(count if "Jz" in truth else 0):
        size = 10 ** random.uniform(-6, 2)
        yield truth | {"Jx": size, "Jy": size, "arm": truth["arm"] * size, "Jz": size * 10 ** random.normal(0, 0.5)}


def run(model, clean, columns, truth, seed, exact_start, wide):
    data = noisy(clean, columns, 0.02, seed, exact_start)
    start = dict(zip(truth, 10 ** np.random.default_rng([1, seed]).uniform(-1, 1, len(truth))))
    fit = ioc.fit(model, data, start=start, check=False)
    local = ioc.Bilevel(cheapest=False)
    others = [(None, truth), (local, truth), *((local, far) for far in far_inertias(truth, wide, seed))]
    rivals = [ioc.fit(model, data, method, start=values, check=False) for method, values in others]
    best = min(each.diagnostics.loss for each in [fit, *rivals] if each is fit or each.ok)
    reached = fit.diagnostics.loss <= best * (1 + 1e-3)
    seconds = sum(step.seconds for step in fit.diagnostics.steps)
    return {
        "seed": seed,
        "reached": fit.ok and reached,
        "worse but ok": fit.ok and not reached,
        "rejected": not fit.ok,
        "seconds": seconds,
        "worse by over 1%": fit.ok and fit.diagnostics.loss > 1.01 * best,
    }


def main():
    options = output.arguments(
        __doc__,
        "blind_starts",
        runs=(100, "per problem"),
        jobs=(2, "workers"),
        only=("", "one problem"),
        wide=(0, "further starts"),
    )
    tables = {}
    for name, *case in cases():
        # Reaching starts from a stated posture, so the noise on its first sample changes nothing.
        for exact_start in (False,) if name == "reaching" else (True, False):
            if options.only in ("", name):
                tasks = (
                    delayed(run)(*case, seed, exact_start, options.wide)
                    for seed in tqdm(range(options.runs), name, leave=False, disable=None)
                )
                tables[name, "exact" if exact_start else "noisy"] = pd.DataFrame(Parallel(options.jobs)(tasks))
    runs = pd.concat(tables, names=["problem", "first sample", None])
    runs.to_csv(options.out / "runs.csv")
    summary = runs.groupby(level=[0, 1], sort=False).agg(
        {"reached": "sum", "worse but ok": "sum", "worse by over 1%": "sum", "rejected": "sum", "seconds": "median"}
    )
    output.table(summary, options.out, "blind starts")


if __name__ == "__main__":
    main()
