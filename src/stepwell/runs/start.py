"""The weights that a run took from another. It keeps them, since that run replaces its own when it is extended."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from stepwell.core.atomic import absolute, exists, sync, writing
from stepwell.engine.identity import note_base, noted_base
from stepwell.engine.loading import adapter_base
from stepwell.runs.folder import LOCK, RESULTS, RunFolder


def kept_start(run: RunFolder) -> str | None:
    return next((str(path) for name in RESULTS if exists(path := _keeper(run).start / name)), None)


def kept_base(run: RunFolder) -> Path | None:
    """The full weights that the run's adapter belongs on, if it keeps them."""
    base = _keeper(run).start / "model"
    return base if exists(base) else None


def hold_start(run: RunFolder, source: str) -> None:
    """Called before loading. The weights are kept only once they have passed the checks of a resumed run."""
    pending = _keeper(run).pending_start
    shutil.rmtree(pending, ignore_errors=True)  # A killed process may have left one.
    is_training = exists(run.path / LOCK)  # A probe leaves no run.
    if not (is_training and _is_of_a_run(source)) or exists(_keeper(run).start):
        return
    with writing(_keeper(run).start):
        base = adapter_base(source)
        _link_folder(source, pending / ("model" if base is None else "adapter"))
        noted = noted_base(Path(source))[0]
        if base and noted:
            if _is_of_a_run(base):
                _link_folder(base, pending / "model")
                base = str(_keeper(run).start / "model")
            note_base(pending / "adapter", noted, base)


def keep_start(run: RunFolder) -> None:
    keeper = _keeper(run)
    if exists(keeper.pending_start):
        with writing(keeper.start):
            for path in keeper.pending_start.rglob("*"):
                sync(path)
            keeper.pending_start.rename(keeper.start)


def _keeper(run: RunFolder) -> RunFolder:
    """The runs of single targets share the start of the run around them."""
    path = absolute(run.path)
    is_inner = path.parent.name == "targets" and RunFolder(path.parent.parent).holds_run
    return RunFolder(path.parent.parent if is_inner else path)


def _is_of_a_run(model: str) -> bool:
    folder = Path(os.path.realpath(model))
    owner = folder.parent.parent if folder.parent.name == "start" else folder.parent
    return folder.name in RESULTS and exists(model) and RunFolder(owner).holds_run


def _link_folder(source: str, destination: Path) -> None:
    shutil.copytree(source, destination, copy_function=_link_weights)


def _link_weights(source: str, destination: str) -> None:
    """A hard link takes no space. The small files are copied, so that editing one leaves the other alone."""
    if source.endswith(".safetensors"):
        with suppress(OSError):  # It lies on another disk, or on one without links.
            os.link(os.path.realpath(source), destination)
            return
    shutil.copyfile(source, destination)
