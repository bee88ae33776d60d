"""Whether a launcher such as torchrun started this process as one of several."""

import os


def launched_rank() -> int | None:
    size, rank = (os.environ.get(name, "") for name in ("WORLD_SIZE", "RANK"))
    return (
        int(rank) if size.isdecimal() and int(size) > 1 and rank.isdecimal() and "MASTER_ADDR" in os.environ else None
    )
