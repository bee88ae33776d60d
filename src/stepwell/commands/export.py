"""A run's result as a plain Hugging Face model, which behaves as it did in training."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.commands.hub import check_repository, upload
from stepwell.commands.ollama import modelfile
from stepwell.commands.trained import Trained
from stepwell.core import InputError, Task, log
from stepwell.core.atomic import check_free, exists, new_folder, sole_writer
from stepwell.core.terminal import show_messages
from stepwell.data.forms import QuestionForm
from stepwell.engine.tree import common_length
from stepwell.reports.card import Card
from stepwell.rollouts.settings import InferenceConfig
from stepwell.runs.folder import RunFolder, check_outside_runs, kept_checkpoints

if TYPE_CHECKING:
    from stepwell.rollouts.renderer import Renderer

PathLike = str | os.PathLike[str]

DTYPES = ("float32", "bfloat16", "float16")
HEADER_TOKENS = 6
CERTAIN = 1000.0
"""A bias that no logit can outweigh."""


def export(
    run: PathLike,
    out: PathLike,
    *,
    model: PathLike | None = None,
    dtype: str = "float32",
    checkpoint: PathLike | int | None = None,
    push: str | None = None,
    ollama: bool = False,
) -> Path:
    """Writes the trained model to a new folder: its adapter merged, its prompt in the chat template, and a card.

    - `model` says where an adapter's base model is, if that has moved without the run.
    - `dtype`: any but float32 rounds the smallest updates away.
    - `checkpoint` takes the weights from "last", a step's number or a checkpoint's folder, and not from the result.
    - `push` names a repository on the Hugging Face Hub to upload to. A new one is private.
    - `ollama` adds a Modelfile with the same prompt, stops and sampling, for `ollama create`.
    """
    show_messages()
    folder, destination = RunFolder(run), Path(os.path.realpath(Path(out).expanduser()))
    if not folder.holds_run:
        raise InputError(f"{run} is not a run folder: it has no config.toml.")
    trained = Trained.of_run(folder)  # This also refuses a newer format.
    if dtype not in DTYPES:
        raise InputError(f"--dtype can't be {dtype!r}. Choose from {', '.join(DTYPES)}.")
    if push is not None:
        check_repository(push)
    source = _result(folder) if checkpoint is None else _checkpoint(folder, checkpoint)
    check_outside_runs(destination)
    if not _is_empty_folder(destination):
        check_free(destination)

    import torch

    from stepwell.commands.export_weights import copy_processor, merged_checkpoint, merged_result
    from stepwell.engine.loading import needs_image_class

    with sole_writer(destination):
        moved = os.fspath(Path(model).expanduser()) if model else None
        merged = (merged_result if checkpoint is None else merged_checkpoint)(folder, source, trained.settings, moved)
        renderer, form = _renderer(trained, merged.model, merged.tokenizer)
        merged.model.generation_config = _generation_config(renderer, trained.settings)
        name, settings = push or destination.name, trained.settings
        card = Card(name=name, weights="export", settings=settings, summary=merged.summary, form=form, dtype=dtype)
        tokenizer = _prompting_tokenizer(renderer, form, trained.note(form))
        card = replace(card, with_images=needs_image_class(merged.model.config.model_type))
        with new_folder(destination, replace=False) as partial:
            if ollama:
                text = modelfile(tokenizer, merged.model.generation_config, settings, merged.summary, form)
                (partial / "Modelfile").write_text(text, encoding="utf-8", newline="")
            merged.model.to(getattr(torch, dtype)).save_pretrained(partial)
            tokenizer.save_pretrained(partial)
            copy_processor(merged.model, settings["model"], partial)
            card.write(partial)
    if push:
        upload(destination, push)
    return destination


def _is_empty_folder(path: Path) -> bool:
    try:
        return not any(path.iterdir())
    except OSError:
        return False


def _result(run: RunFolder) -> Path:
    try:
        return run.result()
    except InputError as error:
        hint = "\nOr export its newest weights, with --checkpoint last." * any(kept_checkpoints(run.checkpoints))
        raise InputError(f"{error}{hint}") from None


def _checkpoint(run: RunFolder, wanted: PathLike | int) -> Path:
    if not (kept := kept_checkpoints(run.checkpoints)) and not exists(str(wanted)):
        raise InputError(f"The run in {run.path} has no checkpoint.")
    steps = {str(int(path.name.split("-")[1])): path for path in kept}
    if found := (kept[-1] if kept and wanted == "last" else steps.get(str(wanted))):
        return found
    if exists((path := Path(str(wanted)).expanduser()) / "record.json"):
        return path
    raise InputError(
        f"--checkpoint takes last, a step that the run has kept ({', '.join(steps) or 'none'}), "
        f"or the folder of a checkpoint, not {str(wanted)!r}. A run keeps only its newest."
    )


def _renderer(trained: Trained, model: Any, tokenizer: Any) -> tuple["Renderer", QuestionForm]:
    """One that asks a plain question as the run asked its commonest form of question."""
    from stepwell.engine.hardware import choose_hardware
    from stepwell.engine.policy import Policy
    from stepwell.rollouts.loading import model_facts, prompt_format
    from stepwell.rollouts.renderer import Renderer

    policy = Policy(model, choose_hardware("cpu", "float32"))
    config = trained.passed_on(InferenceConfig()).resolved(model_facts(policy, tokenizer))
    boxed_only = trained.settings.get("answer_format") == "boxed"
    prompt = prompt_format(config.policy_config(boxed_only=boxed_only), policy, tokenizer)
    form = trained.form(prompt.instructions) or QuestionForm.of([], prompt.instructions)
    system_prompt = prompt.system_prompt or form.system_message
    prompt = replace(prompt, system_prompt=system_prompt, instructions={"math": form.instruction})
    return Renderer(tokenizer, policy.model, prompt), form


def _prompting_tokenizer(renderer: "Renderer", form: QuestionForm, note: dict[str, Any]) -> Any:
    from stepwell.rollouts.exported_prompt import with_prompt

    renderer = renderer.prompting(renderer.form.instructions, "")
    tokenizer = with_prompt(renderer.tokenizer, renderer.form, form.instruction, note)
    task = Task(id="", question="What is 17 + 25?")
    asked = tokenizer.apply_chat_template([{"role": "user", "content": task.question}], add_generation_prompt=True)
    if tuple(asked["input_ids"]) != renderer.encode(task):
        log.warning(
            "The exported template doesn't give the prompt of training, which for %r was %r.",
            *(task.question, renderer.render(task)),
        )
    return tokenizer


def _generation_config(renderer: "Renderer", settings: Mapping[str, Any]) -> Any:
    """That of the run's evaluations. The base model's own, with its penalties, played no part in those."""
    from transformers import GenerationConfig

    sampling = {name: settings[f"eval_{name}"] for name in ("temperature", "top_p", "top_k")}
    tokenizer, end = renderer.tokenizer, renderer.end_token
    forced = _forced_start(renderer)
    return GenerationConfig(
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=[end, *sorted(renderer.stop_ids - {end})],
        pad_token_id=end if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        # A stop that the reply's start holds would end the reply there.
        stop_strings=[stop for stop in renderer.stop_strings if stop not in renderer.form.reply_start] or None,
        sequence_bias=forced or None,
        max_new_tokens=settings["eval_max_new_tokens"] + len(forced),
        do_sample=sampling["temperature"] > 0,
        **(sampling if sampling["temperature"] else {}),
    )


def _forced_start(renderer: "Renderer") -> list[Any]:
    """Biases by which the model itself writes the reply's start, straight after the header of its turn."""
    bare = renderer.prompting({}, renderer.form.reply_start)
    (prompt, start), (other, _) = (bare.start_apart(Task(id="", question=question)) for question in ("Why?", "7"))
    header = prompt[len(prompt) - min(HEADER_TOKENS, common_length(prompt[::-1], other[::-1])) :]
    return [[[*header, *start[: place + 1]], CERTAIN] for place in range(len(start))]
