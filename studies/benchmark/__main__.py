"""Times every feature on simulated data, beside hand-written code in its fastest form, in one run.

A fit is timed from its declaration to its verified answer. Each entry runs in a process of its own, which gives its
peak memory. A time is the best of several calls after a first one, which also loads libraries and is shown apart.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

from studies import output
from studies.benchmark.features import FEATURES
from studies.benchmark.models import MODELS
from studies.benchmark.races import RACES
from studies.benchmark.scaling import SCALING
from studies.benchmark.timing import alone, race


def main():
    options = output.arguments(
        __doc__,
        "benchmark",
        parts=("races,scaling,features,models", "which tables"),
        only=("", "text that an entry must hold"),
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:

        def sized(entries):
            chosen = [
                (name, prepare, size)
                for name, (prepare, sizes) in entries.items()
                for size in sizes
                if options.only in name
            ]
            results = [pool.submit(alone, prepare, options.out, size).result() for _, prepare, size in chosen]
            return pd.DataFrame(results, pd.MultiIndex.from_tuples([(name, size) for name, _, size in chosen]))

        if "races" in options.parts:
            chosen = [entry for entry in RACES if options.only in " ".join(entry[:2])]
            table = pd.DataFrame(
                [pool.submit(race, *entry[2:]).result() for entry in chosen],
                pd.MultiIndex.from_tuples([e[:2] for e in chosen]),
            )
            output.table(table, options.out, "against hand-written code")
            print("\nGeometric means:", np.exp(np.log(table["ratio"]).groupby(level=0).mean()).round(2).to_dict())
        if "scaling" in options.parts:
            table = sized(SCALING)
            growth = (table / table.groupby(level=0).shift())[["seconds", "peak MB"]]
            output.table(table.join(growth.add_suffix(", growth")), options.out, "scaling")
        if "features" in options.parts:
            output.table(sized(FEATURES), options.out, "features")
        if "models" in options.parts:
            output.table(sized(MODELS), options.out, "models")


if __name__ == "__main__":
    main()
