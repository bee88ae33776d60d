"""Puts a run together from its method, its problems and its engines."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError, safe_open

from stepwell.commands.choosing import adding
from stepwell.commands.paths import starting_model
from stepwell.core import Reward, log
from stepwell.core.given import Given, ModelFacts
from stepwell.core.user_code import object_identity
from stepwell.engine import settings
from stepwell.engine.assembly import sampling_of
from stepwell.engine.engines import SOLVER, Engines, PolicyConfig
from stepwell.engine.hardware import dtype_on_resuming
from stepwell.loop import Context, Method, Problems, Solver
from stepwell.loop.plan import Plan
from stepwell.loop.run import Run
from stepwell.loop.step import Trainer
from stepwell.methods import choices
from stepwell.rewards.choosing import instructions_for
from stepwell.runs.checkpoints import WEIGHTS
from stepwell.runs.folder import RunFolder


def load_solver(given: Given, engines: Engines) -> ModelFacts:
    model = starting_model(RunFolder(given["out"]), given["model"])
    loading = given.part(settings.LoadingSettings).model_copy(update={"model": model})
    device, dtype = map(given.values.get, ("device", "dtype"))
    if (out := given.values.get("out")) and (folder := RunFolder(out)).holds_run:
        dtype = dtype or dtype_on_resuming(device, folder.saved_settings().get("dtype"))
    return engines.load(loading, given.part(settings.AdapterSettings), device, dtype, _saved_names(out))


def _saved_names(out: str | None) -> list[str]:
    """Of the weights in the run's checkpoint. It is restoring that names any damage."""
    for file in RunFolder(out).checkpoints.glob(f"step-*/{WEIGHTS}") if out else ():
        with suppress(OSError, SafetensorError), safe_open(file, "pt") as weights:
            return list(weights.keys())
    return []


def solver_of(given: Given, engines: Engines, folder: Path) -> Solver:
    sampling = sampling_of(given)
    config = PolicyConfig(
        given.part(settings.PromptSettings),
        instructions_for(given),
        given.part(settings.BackendSettings),
        given.part(settings.UpdateSettings),
        sampling.temperature,
        max(sampling.max_new_tokens, given["eval_max_new_tokens"]),
    )
    engines.use_vllm(given.part(settings.ServingSettings), folder)
    responder, learner = engines.equip(SOLVER, config)
    assert learner
    return Solver(responder, learner, sampling, engines, config)


def context_of(
    given: Given, solver: Solver, method: Method, reward: Reward, problems: Problems, started: float
) -> Context:
    model, tokenizer, objects = solver.learner.policy.model, solver.responder.prompter.tokenizer, solver.engines.objects
    plan = Plan(given["steps"], given["minutes"], started)
    known = {name: object_identity(objects[name]) for name in objects.keys() & {"reward", "measure"}}
    return Context(given, problems.train, problems.targets, model, tokenizer, reward, solver, method.gates, known, plan)


def assemble(
    given: Given,
    engines: Engines,
    folder: RunFolder,
    method: Method,
    reward: Reward,
    problems: Problems,
    started: float,
) -> Run:
    solver = solver_of(given, engines, folder.path)
    problems = problems.within_limit(solver.responder, asks_targets="asks targets" in method.traits)
    context = context_of(given, solver, method, reward, problems, started)
    trainer, policy = Trainer(method, context, problems), solver.learner.policy
    engines.begin_training()
    if "self-tuning" in given.traits and not folder.holds_run and (chosen := choices.by_trials(method, context)):
        given, method = adding(chosen, given, method, engines.objects)
        trainer.collect_by(method, replace(context, given=given))
    trained = sum(weight.numel() for weight in policy.parameters.values())
    where = f"{engines.world.size} ranks" if engines.world else given["device"]
    log.info(
        "Training %.1fM of %.1fM weights on %s in %s, with %d tasks.",
        *(trained / 1e6, policy.size / 1e6, where, given["dtype"], len(problems.train or problems.targets)),
    )
    return Run(folder, trainer, problems)
