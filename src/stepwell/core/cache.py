"""Where results that are shared between runs are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - Path raises with no home.
    return Path(os.environ.get("STEPWELL_CACHE") or Path(home, "stepwell"))
