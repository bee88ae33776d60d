"""The user's own picker, from Python or from a file."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

from stepwell.core import Curriculum, InputError, Picker, Task
from stepwell.core.user_code import object_identity
from stepwell.loop import CurriculumContext, Method, Problems, RunConfig
from stepwell.methods.curricula.uniform import InOrder

WANTED = "method must be a name, a stepwell.Curriculum, or a function that makes one from the tasks."


class OwnPicker:
    """Lets a source hand any curriculum new tasks: through its `restart`, or else by making it anew."""

    def __init__(self, make: Callable[[Sequence[Task]], Any], tasks: Sequence[Task]) -> None:
        self._make, self._own = make, None
        self.restart(tasks)

    def restart(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        if tasks and self._own is not None and hasattr(self._own, "restart"):
            self._own.restart(tasks)
        else:
            self._own = self._make(tasks) if tasks else None

    def __getattr__(self, name: str) -> Any:
        return getattr(InOrder(()) if self._own is None else self._own, name)


def own_method(load: Callable[[], Any]) -> Method:
    """The user's code runs only once training needs it, never because a run folder names it."""
    load = cache(load)

    def check(config: RunConfig, method: Method, problems: Problems) -> Problems:
        if not (isinstance(load(), Curriculum) or callable(load())):
            raise InputError(WANTED)
        return problems

    def picker(context: CurriculumContext, tasks: Sequence[Task]) -> Picker:
        def make(tasks: Sequence[Task]) -> Any:
            own = load() if isinstance(load(), Curriculum) else load()(tasks)
            if not hasattr(own, "propose"):
                raise InputError(f"{WANTED} This one gave {own!r:.80}.")
            context.objects.setdefault("method", object_identity(own))
            return own

        return cast(Picker, make(tasks) if tasks is context.data else OwnPicker(make, tasks))

    return Method(picker=picker, preparations=(check,))
