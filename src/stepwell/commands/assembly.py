"""Loads a run's model, and resolves its config by it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from stepwell.commands.configuration import Request
from stepwell.commands.paths import starting_model
from stepwell.commands.trained import OWN_CODE
from stepwell.core import ModelFacts, Reward
from stepwell.core.user_code import object_identity
from stepwell.engine.settings import AdapterSettings, LoadingSettings, ServingSettings
from stepwell.envs.environments import Environments
from stepwell.loop import Context, Method, Problems, Recipe, RunConfig
from stepwell.loop.plan import Plan
from stepwell.runs.folder import WEIGHTS, RunFolder

if TYPE_CHECKING:
    from stepwell.rollouts.engines import Engines


@dataclass
class Loader:
    objects: Mapping[str, Any]
    grader: Reward
    request: Request
    started: float
    engines: "Engines | None" = None
    """Given under a launcher, where every rank has its own."""
    environments: Environments | None = None
    _facts: ModelFacts | None = None

    def __call__(self, config: RunConfig, method: Method, problems: Problems) -> Recipe:
        """A second call keeps the weights, and equips them for another config."""
        from stepwell.rollouts.engines import POLICY, Engines  # Late, since it imports torch.

        engines = self.engines = self.engines or Engines(self.objects, None)
        folder = RunFolder(config.out)
        is_first = self._facts is None
        facts = self._facts = self._facts or _load_weights(config, engines, folder)
        config = method.resolved(
            config if folder.holds_run else config.without(self.request.derived_in_file(facts)), facts
        )
        if is_first:
            engines.use_vllm(config.part(ServingSettings), folder.path)
        model, learner = engines.equip(POLICY, config.policy_config())
        assert learner
        model = model.within(self.environments)
        problems = problems.within_limit(model, votes=method.votes)
        context = Context(
            config=config,
            data=problems.train,
            targets=problems.targets,
            network=model.policy.model,
            tokenizer=model.renderer.tokenizer,
            objects={name: object_identity(self.objects[name]) for name in OWN_CODE if name in self.objects},
            may_train_on=lambda tasks: problems.not_held_out(list(filter(model.fits, tasks))),
            facts=facts,
            model=model,
            learner=learner,
            engines=engines,
            grader=self.grader,
            gates=method.gates,
            plan=Plan(config.steps, config.minutes, self.started),
        )
        return Recipe(method, problems, context)

    def close(self) -> None:
        if self.engines:
            self.engines.close()


def _load_weights(config: RunConfig, engines: "Engines", folder: RunFolder) -> ModelFacts:
    from stepwell.engine.hardware import dtype_on_resuming

    loading = config.part(LoadingSettings).model_copy(update={"model": starting_model(folder, str(config.model))})
    dtype: str | None = config.dtype
    if folder.holds_run and not dtype:
        dtype = dtype_on_resuming(config.device, folder.saved_settings().get("dtype"))
    return engines.load(loading, config.part(AdapterSettings), config.device, dtype, _saved_names(folder))


def _saved_names(folder: RunFolder) -> list[str]:
    """Of the weights in the run's checkpoint. It is restoring that names any damage."""
    for file in folder.checkpoints.glob(f"step-*/{WEIGHTS}"):
        with suppress(OSError, SafetensorError), safe_open(file, "pt") as weights:
            return list(weights.keys())
    return []
