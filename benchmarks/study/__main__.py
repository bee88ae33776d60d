"""The study of all four methods against their baselines, on SmolLM2.

    python benchmarks/study DATA_FOLDER --out runs/study [--results benchmarks/study/results] [--tables NAME...]

The folder holds the files named in splits.py. Stop it at any time: the same command skips every job that has a
result, and resumes the others from their checkpoints.
"""

import argparse
import os
from pathlib import Path

from design import TABLES, Design
from jobs import Study
from scheduling import run_jobs
from tables import development_lines, table_lines

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="for the run folders")
    parser.add_argument("--results", type=Path, help="for the results; default: OUT/results")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--workers", type=int, default=2, help="jobs at once, each on one thread")
    parser.add_argument("--dtype", default="float32", help="bfloat16 is faster on a processor that has it")
    parser.add_argument("--show", action="store_true", help="only print the results so far")
    args = parser.parse_args()

    study = Study(Design(dtype=args.dtype), args.data, args.out, args.results or args.out / "results")
    if not args.show:
        os.environ["OMP_NUM_THREADS"] = "1"
        for folder in (study.out, study.results):
            folder.mkdir(parents=True, exist_ok=True)
        run_jobs([job for name in args.tables for job in study.jobs(TABLES[name].arms)], args.workers)
    print("Development", "", *development_lines(study), sep="\n")
    for name in args.tables:
        print("", name, "", *table_lines(study, TABLES[name]), sep="\n")
