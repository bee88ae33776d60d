"""Fetches the wheels that `make gpu-check` needs on a machine that can download nothing.

    make gpu-bundle [ARGS="--python 3.12"]

They are the versions installed here, for Linux on x86-64. That machine must have torch, NumPy, SciPy, pandas and
PyArrow, which are too large to carry.
"""

import argparse
import subprocess
import sys
import tomllib
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
ON_THAT_MACHINE = {
    "torch",
    "sympy",
    "mpmath",
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
}
"""SymPy and mpmath come with torch."""
UNUSED = {"sentence-transformers", "hf-xet"}
FOR_THE_CHECK = ["trl", "hypothesis"]
PLATFORMS = [f"manylinux{tag}_x86_64" for tag in ("_2_28", "_2_27", "_2_17", "2014", "1")]
MOST_BYTES = 64 * 2**20


def needed(python: str) -> dict[str, str]:
    """Each distribution's name and version."""
    direct = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    waiting, seen = [(text, "") for text in (*direct, *FOR_THE_CHECK)], set()
    while waiting:
        text, asked_by_extra = waiting.pop()
        wanted = Requirement(text)
        name = canonicalize_name(wanted.name)
        applies = not wanted.marker or wanted.marker.evaluate({"extra": asked_by_extra, "python_version": python})
        if applies and name not in ON_THAT_MACHINE | UNUSED:
            for extra in {"", *wanted.extras} - {extra for other, extra in seen if other == name}:
                seen.add((name, extra))
                waiting += [(text, extra) for text in requires(name) or ()]
    return {name: version(name) for name, _ in sorted(seen)}


def pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--python", default="{}.{}".format(*sys.version_info), help="that machine's version")
    args = parser.parse_args()
    for earlier in args.out.glob("*.whl"):
        earlier.unlink()
    target = [f"--python-version={args.python}", "--only-binary=:all:", *(f"--platform={tag}" for tag in PLATFORMS)]
    pip("download", "--dest", args.out, *target, *(f"{name}=={own}" for name, own in needed(args.python).items()))
    pip("wheel", "--wheel-dir", args.out, ROOT)
    size = sum(wheel.stat().st_size for wheel in args.out.glob("*.whl"))
    print(f"{args.out} holds {size / 2**20:.1f} MiB of wheels for Python {args.python}.")
    if size > MOST_BYTES:
        sys.exit(f"That is over the {MOST_BYTES // 2**20} MiB that it should keep to.")
