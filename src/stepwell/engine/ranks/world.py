"""The processes of a run. The first one runs the program, and has the others repeat its calls to the engine."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import wraps
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from stepwell.core import InputError, RunInterrupted, StepwellError, describe

# The first rank may spend hours on a corpus while the others wait for an order. Gloo notices a death at once all the
# same. NCCL may not, so the collectives on weights keep torch's own timeout.
PATIENCE = timedelta(days=7)

Order = tuple[str, str, Any]
"""A member, its method and the arguments; or without a member, how the program ended."""
Method = TypeVar("Method", bound=Callable[..., Any])


class World:
    """Only the first rank decides or writes anything, so the ranks can't disagree and need no shared disk."""

    def __init__(self) -> None:
        self.members: dict[str, Any] = {}
        """The objects that have a twin on every rank, by name."""
        self.at_end = ExitStack()
        self.busy = False
        self._own_group = not dist.is_initialized()
        self.local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        with _talking():
            if self._own_group:
                backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
                dist.init_process_group(backend)
            self._orders = dist.new_group(backend="gloo", timeout=PATIENCE)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def device(self, asked: str | None) -> str | None:
        if not (torch.cuda.is_available() and (asked or "cuda").startswith("cuda")):
            return asked
        if self.local_rank >= torch.cuda.device_count():
            raise StepwellError(f"There are more processes than this machine's {torch.cuda.device_count()} GPUs.")
        torch.cuda.set_device(self.local_rank)
        return f"cuda:{self.local_rank}"

    def lead(self, program: Callable[[], Any]) -> Any:
        """Runs the program on the first rank. Every rank returns its result, or fails with it."""
        in_step = False
        try:
            with self.at_end:
                _, action, content = self._run(program) if self.leads else self._follow()
            in_step = True
        finally:
            if in_step or not self._own_group:
                dist.destroy_process_group(None if self._own_group else self._orders)
            else:  # Destroying would wait for NCCL's open work, which the other ranks will never finish.
                dist.distributed_c10d._abort_process_group()
        if action == "raise":
            raise content
        return content

    def _run(self, program: Callable[[], Any]) -> Order:
        try:
            result = program()
        except BaseException as error:
            if not self.busy:  # Otherwise the others are not listening, and closing tells them.
                with suppress(StepwellError):
                    self._announce(("", "raise", _portable(error)))
                    return "", "raise", error
            raise
        self._announce(("", "return", result))
        return "", "return", result

    def _follow(self) -> Order:
        self.busy = True
        while (order := self._announce(None))[0]:
            member, action, content = order
            getattr(self.members[member], action)(*content)
        return order

    def together(self, member: str, action: str, arguments: tuple[Any, ...], own: Callable[[], Any]) -> Any:
        if self.busy:
            return own()
        self._announce((member, action, arguments))
        self.busy = True
        result = own()
        self.busy = False
        return result

    def _announce(self, message: Any) -> Any:
        box = [message]
        with _talking():
            dist.broadcast_object_list(box, 0, self._orders)
        return box[0]

    def collect(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values: list[Any] = [None] * self.size
        with _talking():
            dist.all_gather_object(values, value, self._orders)
        return values

    def add_up(self, tensor: Tensor) -> Tensor:
        with _talking():
            dist.all_reduce(tensor)
        return tensor

    def hand_out(self, given: Tensor | None, like: Tensor) -> Tensor:
        """The first rank's tensor, on every rank's device."""
        whole = torch.empty(like.shape, dtype=like.dtype, device=like.device)
        with _talking():
            dist.broadcast(whole if given is None else whole.copy_(given), 0)
        return whole


def everywhere(method: Method) -> Method:
    """For a member of a world, which has `world` and `name`: the call is made on every rank."""

    @wraps(method)
    def call(self: Any, *arguments: Any) -> Any:
        if self.world is None:
            return method(self, *arguments)
        return self.world.together(self.name, method.__name__, arguments, lambda: method(self, *arguments))

    return cast(Method, call)


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise StepwellError(
            f"Lost touch with another process ({describe(error)}). Look for its own error, then go on with --resume."
        ) from None


def _portable(error: BaseException) -> BaseException:
    """The user's own exceptions may not survive pickling."""
    ours = type(error) in (StepwellError, InputError, RunInterrupted)
    return error if ours else StepwellError(f"The first process failed ({type(error).__name__}).")
