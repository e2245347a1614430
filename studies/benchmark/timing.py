"""How one entry is timed."""

import gc
import resource
import sys
import time

import ioc_models as ioc


def timed(call):
    """The first call's time, the best time, and the result. Slow calls are repeated less."""
    times = []
    while len(times) < 16 and (sum(times) < 1 or (len(times) < 2 and times[0] < 3)):
        result = None  # an earlier fit would count towards the peak memory
        gc.collect()
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return times[0], min(times), result


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def race(prepare, *arguments):
    ours, forms = prepare(*arguments)
    first, best, loss = timed(ours)
    memory = peak_megabytes()
    results = [timed(form)[1:] for form in forms]
    least = min(found for _, found in results)
    theirs, their_loss = min(result for result in results if result[1] <= 1.001 * least + 1e-6)
    same = abs(loss - their_loss) <= 1e-3 * their_loss + 1e-6
    return {
        "first call": first,
        "ours": best,
        "hand-written": theirs,
        "ratio": theirs / best,
        "our loss": "same" if same else f"{loss / their_loss - 1:+.2%}",
        "peak MB": round(memory),
    }


def alone(prepare, folder, size):
    try:
        first, best, _ = timed(prepare(folder, size))
    except (ioc.SolverError, ImportError) as error:  # an optional part
        print(error)
        return {}
    return {"first call": first, "seconds": best, "peak MB": round(peak_megabytes())}
