"""Runs jobs in order, a few at a time, each as soon as the results that it needs exist."""

import sys
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait

from jobs import Job


def run_jobs(jobs: list[Job], workers: int) -> None:
    waiting = list({job.result: job for job in jobs if not job.result.exists()}.values())
    running: dict[Future, Job] = {}
    failed = []
    # A process for each job gives its memory back.
    with ProcessPoolExecutor(workers, max_tasks_per_child=1) as pool:
        while True:
            for job in [job for job in waiting if all(path.exists() for path in job.needs)][: workers - len(running)]:
                waiting.remove(job)
                running[pool.submit(job.work)] = job
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, error = running.pop(future).result.stem, future.exception()
                failed += [name] if error else []
                print(f"{name}: {f'failed: {error!r}' if error else 'done'}. {len(waiting)} waiting.", file=sys.stderr)
    if failed:
        sys.exit(f"These jobs failed, and {len(waiting)} more need them: {', '.join(failed)}.")
