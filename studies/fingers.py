"""Jason Friedman's measured four-finger pressing: a free-form cost is refused, and the error depends on the grouping.

The data are fingerforcedata.txt in github.com/JasonFriedman/UCM_fingerpressing_example_Matlab.
"""

import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output

FINGERS = ["index", "middle", "ring", "little"]


def main():
    options = output.arguments(
        __doc__, "fingers", data=(None, "fingerforcedata.txt"), runs=(200, "resamples"), jobs=(2, "workers")
    )
    data = ioc.read(options.data, FINGERS, header=[*FINGERS, "undocumented"])
    data = ioc.split_cycles(
        data.assign(time=np.arange(len(data)) / 200, sample=data.index, total=data[FINGERS].sum(axis=1)), "total"
    )
    print(
        *ioc.fit(ioc.library.finger_sharing(FINGERS, basis=ioc.Polynomial(4)), data, check=False).diagnostics.problems
    )
    fit = ioc.fit(ioc.library.finger_sharing(FINGERS), data)
    print(f"\n{fit}\n\n{data['cycle'].nunique()} cycles")
    errors = {
        by: ioc.bootstrap(fit, options.runs, by=by, n_jobs=options.jobs).samples.std() for by in ("cycle", "sample")
    }
    table = pd.DataFrame({"weight": fit.estimates, **{f"error by {by}": error for by, error in errors.items()}})
    output.table(table.assign(ratio=errors["cycle"] / errors["sample"]), options.out, "standard errors")


if __name__ == "__main__":
    main()
