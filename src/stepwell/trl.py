"""Stepwell's pickers, retrieval and graders inside TRL's GRPOTrainer."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import isnan
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from datasets import Dataset
from transformers import TrainerCallback

from stepwell.commands.objects import separate
from stepwell.commands.reward import build_reward
from stepwell.commands.trl_outages import Outages
from stepwell.core import Curriculum, Group, InputError, ModelFacts, Reward, Rollout, Task, Verdict
from stepwell.core.atomic import new_file
from stepwell.core.control_tokens import ControlTokens, each_text
from stepwell.core.terminal import show_messages
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import conversation, instructions
from stepwell.loop import CurriculumContext, Problems, RunConfig
from stepwell.loop.problems import problems_of, read_inputs
from stepwell.methods.config import train_config, without_idle
from stepwell.methods.registry import find_method, find_part, part_names
from stepwell.rollouts.loading import UNLIMITED_CONTEXT
from stepwell.rollouts.renderer import PromptFormat, Renderer
from stepwell.rollouts.templates import after_steps, completed
from stepwell.runs.config import FORMAT_VERSION, check_version
from stepwell.runs.history import History

__all__ = ["Bridge"]

INDEX_COLUMN = "stepwell_task"
STATE_FILE = "stepwell_curriculum.pt"
# TRL has one set of tools and one template for all rows, so the first turn carries what is a row's own.
_ROW_TOOLS = """{%- if messages[0]["stepwell_tools"] -%}
    {%- set named = (tools or []) | map(attribute="function.name") | list -%}
    {%- set tools = (tools or []) + messages[0]["stepwell_tools"] | rejectattr("function.name", "in", named) | list -%}
{%- endif -%}
"""
_UNLESS_TEMPLATED = (
    '{{% if messages[0]["stepwell_templated"] %}}{{{{ messages[0]["content"] }}}}{{% else %}}\n{}{{% endif %}}'
)


class Bridge:
    """Give the trainer `dataset` and `reward`, then `attach` it. The keywords are those of `stepwell.train`."""

    def __init__(self, data: Any, **settings: Any) -> None:
        show_messages()
        values, objects = separate({"data": data, **settings})
        if values.keys() & {"tool", "environment"}:
            raise InputError("With a Bridge, TRL runs the tools and the environment. Give them to its trainer.")
        config = train_config({"method": "goldilocks"} | values)
        method = self._method = find_method(config.method, objects.get("method"))
        config = self._config = without_idle(config, method, values)
        names = part_names(config.method)
        parts = [find_part(name, objects.get("method")) for name in names]
        if "auto" in names or values.get("validation") or any(p.gates or p.scorer or p.algorithms for p in parts):
            raise InputError(f"TRL can be driven by pickers and retrieval, not by {config.method}.")
        if not config.data or (method.needs_targets and not config.targets):
            raise InputError("Give the data, and for ttc also targets.")
        self._grader = build_reward(config.part(RewardSettings), objects, config.device)
        self._problems = method.prepared(config, _problems(config, objects, self._grader))
        self._tasks = [*self._problems.train, *self._problems.evaluation]
        boxed_only = config.answer_format == "boxed"
        self._instructions = instructions(config.instruction, large=False, own_reward=False, boxed_only=boxed_only)
        self._is_cut_off: Callable[[Sequence[int]], bool] = lambda _: False
        self._as_text: Callable[[str], str] = str
        self._curriculum: Curriculum | None = None
        self._picked: list[Task] = []
        self._outages: Outages | None = None
        self._renderer: Renderer | None = None
        if not config.chat and any(map(_has_tools, self._tasks)):
            raise InputError("TRL shows tools, calls and results only through a chat template. Leave out chat=False.")
        indices = range(len(self._tasks))
        self.dataset = self._dataset(indices[: len(self._problems.train)])
        self.eval_dataset = self._dataset(indices[len(self.dataset) :]) if self._problems.evaluation else None

    def _dataset(self, indices: range) -> Dataset:
        rows = [self._row(index) for index in indices]
        if not any(_has_tools(task) or task.templated for task in self._tasks):
            return Dataset.from_list(rows)
        # Arrow would give every call the arguments of all the others.
        return Dataset.from_list([row | {"prompt": json.dumps(row["prompt"])} for row in rows]).with_transform(_decoded)

    def _row(self, index: int) -> dict[str, Any]:
        task = self._tasks[index]
        turns = conversation(task, self._instructions)
        if task.templated:
            turns[0] = turns[0] | {"stepwell_templated": True}
        else:
            turns[0] = turns[0] | ({"stepwell_tools": task.tools} if task.tools else {})
            turns = each_text(turns, self._as_text)
        return {
            "prompt": turns[-1]["content"] if not self._config.chat else turns,
            INDEX_COLUMN: index,
        }

    def _rows(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """With the data's columns, for reward functions and environments. A data set would force one type on each."""
        columns = [self._tasks[index].columns or {} for index in indices]
        names = dict.fromkeys(name for own in columns for name in own)
        return [{name: own.get(name) for name in names} | self._row(i) for i, own in zip(indices, columns, strict=True)]

    def reward(
        self, completions: list[Any], completion_ids: list[list[int]], stepwell_task: list[int], **_: Any
    ) -> list[float | None]:
        """A reward function for TRL. None means unscorable."""
        groups = []
        for completion, ids, index in zip(completions, completion_ids, stepwell_task, strict=True):
            text = completion if isinstance(completion, str) else _final_reply(completion[-1])
            if self._tasks[index].kind == "call" and not isinstance(completion, str):
                text = self._first_reply(completion, ids)
            rollout = Rollout(text=text, finish="length" if self._is_cut_off(ids) else "stop", token_ids=tuple(ids))
            groups.append(Group(task=self._tasks[index], rollouts=(rollout,)))
        return [verdict.score for [verdict] in self._grader.verdicts(groups)]

    def _first_reply(self, completion: list[Any], ids: list[int]) -> str:
        """With its calls. TRL has parsed those, or else left out the special tokens that mark them."""
        calls = [f"<tool_call>{json.dumps(call)}</tool_call>" for call in completion[0].get("tool_calls") or ()]
        if self._renderer and len(completion) == 1 and not calls:
            return self._renderer.completion_text((), tuple(ids))
        return "\n".join([completion[0].get("content") or "", *calls])

    def attach(self, trainer: Any) -> None:
        """From now on the curriculum chooses each batch's prompts, and sees their total rewards."""
        if trainer.reward_funcs == [self.reward] and all(map(self._grader.obstacle, self._problems.train)):
            raise InputError(
                "The data has no answers for `bridge.reward` to go by. Name them with answer_column, "
                "or give the trainer a reward function, or an environment with `get_reward`."
            )
        limit, ends, tokenizer = trainer.args.max_completion_length, trainer.eos_token_ids, _tokenizer(trainer)
        self._is_cut_off = lambda ids: limit is not None and len(ids) >= limit and ids[-1] not in ends
        self._as_text = ControlTokens(tokenizer).broken_up
        if self._config.chat and any(_has_tools(task) or task.templated for task in self._tasks):
            arguments = trainer.chat_template_kwargs
            self._renderer = Renderer(tokenizer, trainer.model, PromptFormat(chat=True, template_arguments=arguments))
            template = completed(tokenizer, tokenizer.get_chat_template(trainer.chat_template, tools=[]), arguments)
            trainer.chat_template = _UNLESS_TEMPLATED.format(after_steps(_ROW_TOOLS, template).removesuffix("\n"))
        if trainer.accelerator.is_main_process:
            self._curriculum = self._method.curriculum(self._context(trainer))
            trainer.add_callback(_Checkpoints(self._curriculum))
        self._places = {id(task): index for index, task in enumerate(self._tasks)}
        self._outages = Outages(trainer) if trainer.tools else None
        # A data set is read a batch ahead, so picks made there would always miss the latest results.
        trainer._generate_and_score_completions = partial(self._pick, trainer, trainer._generate_and_score_completions)
        trainer._calculate_rewards = partial(self._observe, trainer, trainer._calculate_rewards)

    def _context(self, trainer: Any) -> CurriculumContext:
        args, model = trainer.args, trainer.model
        model = model.get_base_model() if hasattr(model, "get_base_model") else model
        size = sum(weight.numel() for weight in model.parameters())
        facts = ModelFacts(
            model.name_or_path, size, UNLIMITED_CONTEXT, True, str(trainer.accelerator.device), "float32"
        )
        prompts = args.generation_batch_size // args.num_generations
        steps = args.max_steps if args.max_steps > 0 else max(1, len(self.dataset) // prompts)
        config = self._config.model_copy(update={"steps": steps, "prompts_per_step": prompts})
        return CurriculumContext(
            config=self._method.resolved(config, facts),
            data=self._problems.train,
            targets=self._problems.targets,
            network=model,
            tokenizer=_tokenizer(trainer),
        )

    def _pick(self, trainer: Any, generate: Callable[..., Any], inputs: list[dict[str, Any]]) -> Any:
        if not trainer.model.training:
            if INDEX_COLUMN not in inputs[0]:
                return generate(inputs)
            rows = self._rows([row[INDEX_COLUMN] for row in inputs])
            return generate([own | row | {"prompt": own["prompt"]} for row, own in zip(inputs, rows, strict=True)])
        size, ranks = trainer.num_generations, trainer.accelerator
        if self._curriculum:
            self._picked = self._curriculum.propose(len(inputs) * ranks.num_processes // size)
        [picks] = broadcast_object_list([[self._places[id(task)] for task in self._picked]])
        own = [index for index in picks for _ in range(size)][ranks.process_index * len(inputs) :][: len(inputs)]
        return generate(self._rows(own))

    def _observe(self, trainer: Any, calculate: Callable[..., Any], inputs: list[Any], *arguments: Any) -> Any:
        by_function = calculate(inputs, *arguments)  # TRL has gathered these from all ranks, so the groups are whole.
        if self._outages:
            by_function = self._outages.unscored(by_function, len(inputs))
        if self._curriculum and trainer.model.training:
            totals = (by_function.cpu() * trainer.reward_weights.cpu()).nansum(1).tolist()
            unscored = by_function.isnan().all(1).tolist()
            verdicts = [Verdict(score=None if none else total) for total, none in zip(totals, unscored, strict=True)]
            if len(functions := trainer.reward_funcs) > 1 and self.reward in functions and not self._config.reward:
                # An environment that pays is the judge of its task, so its rollouts go by their totals.
                paying = [place for place, own in enumerate(functions) if getattr(own, "__name__", "") == "get_reward"]
                paid = ~by_function[:, paying if trainer.environments else []].isnan().all(1)
                graded = by_function[:, functions.index(self.reward)].masked_fill(paid, torch.nan).tolist()
                verdicts = [
                    v if isnan(own) else replace(v, success=own) for v, own in zip(verdicts, graded, strict=True)
                ]
            size = trainer.num_generations
            self._curriculum.observe(
                [
                    Group(task=task, rollouts=(Rollout(text=""),) * size, verdicts=tuple(verdicts[n * size :][:size]))
                    for n, task in enumerate(self._picked)
                ]
            )
        return by_function

    def close(self) -> None:
        """Ends the graders' helper processes."""
        self._grader.close()


def _tokenizer(trainer: Any) -> Any:
    """A vision model comes with a processor, which holds it."""
    return getattr(trainer.processing_class, "tokenizer", trainer.processing_class)


def _has_tools(task: Task) -> bool:
    turns = task.messages or ()
    return task.kind == "call" or bool(task.tools) or any(t["role"] == "tool" or "tool_calls" in t for t in turns)


def _decoded(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {name: list(map(json.loads, values)) if name == "prompt" else values for name, values in batch.items()}


def _final_reply(last: Mapping[str, Any]) -> str:
    """A rollout that ends in a call, or in a tool's output, has given no answer."""
    return "" if last.get("role") == "tool" or last.get("tool_calls") else last.get("content") or ""


class _ScoredElsewhere(Reward):
    """The grader, except that it keeps the rows without answers which the trainer's own rewards may score."""

    def __init__(self, grader: Reward, *, all_rows: bool) -> None:
        self.grader, self.all_rows = grader, all_rows

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        return self.grader.verdicts(groups)

    def obstacle(self, task: Task) -> str | None:
        kept = not task.labelled and (self.all_rows or (task.columns or {}).get("environment"))
        return None if kept else self.grader.obstacle(task)


def _problems(config: RunConfig, objects: Mapping[str, Any], grader: Reward) -> Problems:
    reading, splits = config.part(DataSettings), {"data": "train", "eval": "test", "targets": "test"}
    tasks = {
        name: read_tasks(objects.get(name, getattr(config, name)), reading, split=split, keep_columns=True)
        for name, split in splits.items()
        if getattr(config, name)
    }
    reward = _ScoredElsewhere(grader, all_rows=not any(task.labelled for task in tasks["data"]))
    return problems_of(read_inputs(config.without(["limit"]), tasks, History()), config, reward)


class _Checkpoints(TrainerCallback):  # type: ignore[misc]
    def __init__(self, curriculum: Curriculum) -> None:
        self.curriculum = curriculum

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with new_file(_state_path(args, state)) as partial_file:
            torch.save({"format_version": FORMAT_VERSION, "curriculum": self.curriculum.state_dict()}, partial_file)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.global_step:
            return
        if not (path := _state_path(args, state)).exists():
            raise InputError(f"{path} is missing. To resume the curriculum, keep the checkpoint in output_dir.")
        saved = torch.load(path, map_location="cpu", weights_only=True)
        check_version(saved["format_version"], path)
        self.curriculum.load_state_dict(saved["curriculum"])


def _state_path(args: Any, state: Any) -> Path:
    return Path(args.output_dir) / f"checkpoint-{state.global_step}" / STATE_FILE
