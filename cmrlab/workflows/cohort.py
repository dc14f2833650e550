"""Many subjects in parallel, on this machine or on a Dask cluster."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Optional

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError
from tqdm.auto import tqdm

from cmrlab.errors import InputError, require
from cmrlab.tracking.track import split_off_segmenters, usable_device
from cmrlab.workflows.overview import Row, check_overview, failed_row, tracked_row, write_overview
from cmrlab.workflows.process import PrivateError, Settings, add_movie, process
from cmrlab.workflows.subjects import Subject, list_subjects

SUBJECTS_PER_JOB, MOST_JOBS = 4, 8  # a process takes a few seconds to start, and about 1 GB
DIED = "its process died, perhaps for lack of memory"
Outcome = tuple[Row, Optional[str]]  # with a failure's whole message, which is only for the terminal
Runner = Callable[[Subject], Outcome]


def track_cohort(
    subjects: str | Path | Sequence[str | Path],
    folder: str | Path,
    jobs: int | None = None,
    dask: str | None = None,
    **settings: Any,
) -> list[Row]:
    """Track many scans into `folder`, and return the rows of its `results.csv`. Run it again to resume.

    subjects: the scans' paths, or a CSV file with the columns id and path, and any overrides and reference values.
    jobs: how many processes; by default up to one for each core.
    dask: the address of a Dask scheduler to run on instead. Its workers must see the same files.
    settings: `method`, `labels`, `align`, `device` and `weights` as for `track`; `movie`; and `overwrite`.
    """
    paths = [subjects] if isinstance(subjects, (str, Path)) else subjects
    folder, chosen, listed = Path(folder).expanduser().resolve(), Settings(**settings), list_subjects(paths)
    described = chosen.describe()
    if not listed or (jobs is not None and jobs < 1):
        raise InputError("a cohort needs at least one subject and one job")
    if not dask:
        usable_device(chosen.device or "cpu")
    check_overview(folder)
    folder.mkdir(parents=True, exist_ok=True)

    # Workers need not share our working directory.
    listed = [
        replace(s, path=s.path.resolve(), label_file=s.label_file and s.label_file.resolve()) for s in listed
    ]
    chosen = replace(
        chosen, weights=[path.resolve() for own in split_off_segmenters(chosen.weights) for path in own]
    )
    # With one job, joblib would work in this process, which a subject could then bring down.
    jobs = jobs or max(2, min(joblib.cpu_count(), MOST_JOBS, math.ceil(len(listed) / SUBJECTS_PER_JOB)))
    run, by_id = partial(_run_one, folder=folder, settings=chosen), {}
    outcomes = _on_cluster(listed, run, dask) if dask else _on_this_machine(listed, run, jobs)
    for row, message in tqdm(outcomes, "subjects", len(listed), delay=1.5):
        by_id[row["id"]] = row
        if message:
            tqdm.write(f"{row['id']}: {message}", file=sys.stderr)
    return write_overview(folder, listed, [by_id[subject.id] for subject in listed], described)


def _on_this_machine(subjects: list[Subject], run: Runner, jobs: int) -> Iterator[Outcome]:
    def in_parallel(chosen: list[Subject], count: int) -> Any:
        return joblib.Parallel(count, return_as="generator_unordered", batch_size=1)(
            map(joblib.delayed(run), chosen)
        )

    waiting = {subject.id: subject for subject in subjects}
    try:
        for row, message in in_parallel(subjects, jobs):
            del waiting[row["id"]]
            yield row, message
    except TerminatedWorkerError:  # a process that dies takes the pool along, so the rest go one at a time
        for subject in waiting.values():
            try:
                yield from in_parallel([subject], 2)
            except TerminatedWorkerError:
                yield failed_row(subject, DIED), DIED


def _on_cluster(subjects: list[Subject], run: Runner, address: str) -> Iterator[Outcome]:
    """joblib's own Dask back end would lose all subjects to one that kills its worker."""
    require("distributed", "dask", "Dask")
    from distributed import Client, KilledWorker, as_completed

    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        futures = dict(zip(client.map(run, subjects, pure=False), subjects))
        for future in as_completed(futures):
            try:
                yield future.result()
            except KilledWorker:
                yield failed_row(futures[future], DIED), DIED


def _run_one(subject: Subject, folder: Path, settings: Settings) -> Outcome:
    row = None
    try:
        row = tracked_row(subject, process(subject, folder / subject.folder, settings))
        add_movie(folder / subject.folder, settings)
        return row, None
    except InputError as error:
        message, public = str(error), error.public if isinstance(error, PrivateError) else str(error)
    except Exception as error:  # whatever went wrong, it must cost only this row
        message, public = f"{type(error).__name__}: {error}", f"an unexpected {type(error).__name__}"
    return row or failed_row(subject, public), message
