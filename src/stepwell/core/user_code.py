"""Objects from the user's own Python files."""

import importlib.util
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepwell.core.atomic import absolute
from stepwell.core.digests import digest, local_sources
from stepwell.core.errors import InputError, describe
from stepwell.core.seeds import derive_seed
from stepwell.core.settings import suggestion

PACKAGE = str(Path(__file__).parents[1])
MODULE_PREFIX = "stepwell_user_"

_loaded: dict[Path, dict[Path, str]] = {}
"""The sources of each file, as they were when it was last loaded."""


def file_of(spec: str) -> str:
    return spec.rpartition(":")[0]


def load_object(spec: str, flag: str, form: str, modules: dict[str, Any] | None = None) -> Any:
    """What `FILE.py:NAME` names. Calls with the same `modules` run each file only once."""
    file, _, name = spec.rpartition(":")
    path = absolute(file)
    if not file or not name.isidentifier():
        raise InputError(f"{flag} {spec!r} names no {form.lower()}. Write it as FILE.py:{form}.")
    modules = {} if modules is None else modules
    module = modules[str(path)] = modules.get(str(path)) or _run_file(file, flag)
    if not hasattr(module, name):
        raise InputError(f"{flag}: {file} has no {form.lower()} {name!r}.{suggestion(name, vars(module))}")
    return getattr(module, name)


def _run_file(file: str, flag: str) -> Any:
    path = absolute(file)
    module_spec = importlib.util.spec_from_file_location(f"{MODULE_PREFIX}{derive_seed(str(path))}", path)
    if not path.is_file() or module_spec is None:
        raise InputError(f"{flag}: there is no Python file {file}.")
    module = sys.modules[module_spec.name] = importlib.util.module_from_spec(module_spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # The file may import its neighbours, as a script could.
    _forget_edited(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # Cached bytecode can miss a quick edit.
    except (Exception, SystemExit) as error:
        raise InputError(f"{flag}: importing {file} failed{where(error)} ({describe(error)}).") from error
    return module


def _forget_edited(path: Path) -> None:
    """Has the file's neighbours imported afresh if one has changed since this process loaded it."""
    sources = local_sources(path)
    neighbours = sources.keys() - {path}
    if any(earlier.get(file, sources[file]) != sources[file] for earlier in _loaded.values() for file in neighbours):
        for name, module in list(sys.modules.items()):
            if name != "__main__" and Path(getattr(module, "__dict__", {}).get("__file__") or "") in neighbours:
                del sys.modules[name]
                with suppress(OSError):
                    Path(importlib.util.cache_from_source(str(module.__file__))).unlink()
    _loaded[path] = sources


def loaded_digest(path: Path) -> str:
    """As `source_digest`, of the code that is running, whatever has become of its files."""
    return digest(*_loaded[path].values())


def where(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return "" if frame.filename.startswith((PACKAGE, "<")) else f" at {frame.filename}:{frame.lineno}"


def user_function(error: BaseException) -> str | None:
    """The function in one of the user's files through which the error came, if any."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return next(
        (f.f_code.co_qualname for f in frames if f.f_globals.get("__name__", "").startswith(MODULE_PREFIX)), None
    )


def object_name(value: Any) -> str:
    value = getattr(value, "func", value)
    return getattr(value, "__name__", type(value).__name__)


def object_identity(value: Any) -> str:
    """The name and the plain options, which tell an object from others of its class. A seed does not."""
    if isinstance(value, list | tuple):
        return ", ".join(item if isinstance(item, str) else object_identity(item) for item in value)
    fields = getattr(value, "keywords", None) or getattr(value, "__dict__", {})
    plain = {name: own for name, own in fields.items() if isinstance(own, int | float | str) and "seed" not in name}
    options = ", ".join(f"{name}={own!r:.60}" for name, own in plain.items() if not name.startswith("_"))
    return object_name(value) + (f"({options})" if options else "")
