"""How reading time and memory grow with ten times the rows.

python benchmarks/inputs/reading.py [--rows 3000000]
"""

import argparse
import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings


def read(path: Path) -> tuple[float, float]:
    """Seconds, and the growth of peak memory in MB on Linux."""
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    read_tasks(path, DataSettings())
    return time.perf_counter() - started, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000


def measure(rows: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as fresh_process:
        path = Path(folder, "rows.jsonl")
        with path.open("w") as file:
            for n in range(rows):
                question = f"A shop has {n} pens in stock and orders 17 more. How many pens does it have then?"
                print(json.dumps({"question": question, "answer": n + 17}), file=file)
        seconds, megabytes = fresh_process.submit(read, path).result()
    print(f"{rows:,} rows: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
    return seconds, megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    count = parser.parse_args().rows
    small, large = measure(count // 10), measure(count)
    print(f"Ten times the rows: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the memory")
