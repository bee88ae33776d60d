"""Tells a tool's outage from the model's own mistake, in TRL's tool loop, which shows both as text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from stepwell.core import describe, log
from stepwell.envs.outages import MISTAKES


class Outages:
    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self._causes: dict[int, str] = {}
        trainer._tool_call_loop = partial(self._loop, trainer._tool_call_loop)

    def _loop(self, loop: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._causes = {}
        for by_rollout, call in (
            (self.trainer._sync_tool_dicts, self._call),
            (self.trainer._async_tool_dicts, self._await),
        ):
            by_rollout[:] = [
                {name: partial(call, rollout, tool) for name, tool in tools.items()}
                for rollout, tools in enumerate(by_rollout)
            ]
        return loop(*arguments, **options)

    def _call(self, rollout: int, tool: Callable[..., Any], /, **arguments: Any) -> Any:
        with self._watching(rollout, tool):
            return tool(**arguments)

    async def _await(self, rollout: int, tool: Callable[..., Any], /, **arguments: Any) -> Any:
        with self._watching(rollout, tool):
            return await tool(**arguments)

    @contextmanager
    def _watching(self, rollout: int, tool: Callable[..., Any]) -> Iterator[None]:
        try:
            yield
        except MISTAKES:
            raise
        except Exception as error:
            self._causes[rollout] = f"{tool.__name__} failed ({describe(error)})"
            raise

    def unscored(self, rewards: torch.Tensor, count: int) -> torch.Tensor:
        """`rewards` has a row for each rollout of every rank, and this rank has `count` rollouts.

        A rollout that was right after all is left out too. Keeping only those would make the task look easy.
        """
        ranks = self.trainer.accelerator
        hit = ranks.gather(
            torch.tensor([float(rollout in self._causes) for rollout in range(count)], device=ranks.device)
        )
        self.trainer._log_metric("tools/outage_frequency", hit.mean().item())
        if self._causes:
            log.warning(
                "%d of %d rollouts are left out: %s.", len(self._causes), count, next(iter(self._causes.values()))
            )
        return rewards.masked_fill(hit.bool()[:, None], torch.nan)
