"""Runs many independent tasks through joblib, with a progress bar, and keeps the finished ones."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ioc_models import caps
from ioc_models.analysis.fingerprints import fingerprint
from ioc_models.errors import DataError, ModelError
from ioc_models.record import PROGRESS_DELAY, is_watched
from ioc_solvers.interrupts import interruptible

type Checkpoint = str | os.PathLike[str] | None


def _line(content: object) -> str:
    return json.dumps(content) + "\n"


def _resumed(path: Path, job: str) -> dict[int, Any]:
    """The finished runs. A last line that was cut short is removed, so that the next one can follow."""
    content, head = path.read_bytes() if path.exists() else b"", _line({"job": job}).encode()
    if not content:
        path.write_bytes(head)
        return {}
    if head not in content:
        raise DataError(f"{path} is not a checkpoint of this job. Pass another path, or delete it to start again.")
    whole = content[: content.rfind(b"\n") + 1]
    try:
        finished = {
            int(run): result for run, result in (json.loads(line) for line in whole.splitlines() if line[:1] != b"{")
        }
    except ValueError, TypeError:
        raise DataError(f"The checkpoint {path} is damaged. Delete it to start again.") from None
    os.truncate(path, len(whole))
    return finished


def run_all(
    work: Callable[..., Any],
    tasks: Sequence[tuple[Any, ...]],
    title: str,
    n_jobs: int | None,
    checkpoint: Checkpoint = None,
    inputs: Sequence[object] = (),
) -> list[Any]:
    """`work(*task)` for each task, in order. With `inputs`, which identify the tasks, results must be plain JSON."""
    import joblib
    from tqdm.auto import tqdm

    caps.whole_number("The number of runs", len(tasks), 1, caps.RUNS)
    job = fingerprint(title, *inputs) if checkpoint else ""
    finished = _resumed(Path(checkpoint), job) if checkpoint else {}
    pending = [k for k in range(len(tasks)) if k not in finished]
    results = joblib.Parallel(n_jobs, return_as="generator")(joblib.delayed(work)(*tasks[k]) for k in pending)
    try:
        with (
            interruptible(),
            tqdm(
                desc=title,
                total=len(tasks),
                initial=len(finished),
                delay=PROGRESS_DELAY,
                leave=False,
                disable=not is_watched(),
            ) as bar,
        ):
            for result, k in zip(results, pending):
                finished[k] = result
                if checkpoint:
                    with Path(checkpoint).open("a", newline="") as file:
                        file.write(_line([k, result]))
                bar.update()
    except KeyboardInterrupt:
        if not (inputs and finished):
            raise
        if not checkpoint:
            try:
                job = fingerprint(title, *inputs)
            except ModelError:
                raise KeyboardInterrupt from None
            with tempfile.NamedTemporaryFile("w", prefix="ioc-", suffix=".jsonl", delete=False, newline="") as spare:
                spare.writelines(map(_line, [{"job": job}, *finished.items()]))
            checkpoint = spare.name
        raise KeyboardInterrupt(
            f"{len(finished)} of {len(tasks)} runs are kept. To resume, "
            f"repeat the call with checkpoint={str(checkpoint)!r}"
        ) from None
    finally:
        # A function that keeps a count or a cache has changed by running, and is still the same job.
        if checkpoint and (now := fingerprint(title, *inputs)) != job:
            with Path(checkpoint).open("a", newline="") as file:
                file.write(_line({"job": now}))
    return [finished[k] for k in range(len(tasks))]
