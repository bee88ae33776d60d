"""`stepwell.select` and `stepwell select`: a curriculum for another trainer."""

import logging
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.commands.objects import separate
from stepwell.core.errors import InputError
from stepwell.core.settings import validated
from stepwell.core.terminal import show_messages
from stepwell.data.reading import read_tasks
from stepwell.data.rows import check_destination, task_row, write_rows
from stepwell.methods.ttc.retriever import Retriever, cleaned
from stepwell.runs.folder import model_source
from stepwell.settings.commands import SelectSettings
from stepwell.settings.defaults import EMBEDDING_MODEL

if TYPE_CHECKING:
    from stepwell.methods.ttc.embedders import Embedder

log = logging.getLogger(__name__)


def select(data: Any = None, targets: Any = None, n: int | None = None, **settings: Any) -> list[dict[str, Any]]:
    """Picks `n` tasks from a corpus for the targets, and returns them as rows in order.

    The other keywords are the flags of `stepwell select`. With `out`, the rows are also written there.
    """
    show_messages()
    values, objects = separate({"data": data, "targets": targets, "n": n, **settings})
    chosen = validated(SelectSettings, values)
    if not chosen.data or not chosen.targets:
        raise InputError("Give a corpus with --data and at least one question with --targets.")
    if chosen.out:
        check_destination(Path(chosen.out).expanduser())
    aims = [task.without_labels() for task in read_tasks(objects.get("targets", chosen.targets), chosen, split="test")]
    corpus, _ = cleaned(read_tasks(objects.get("data", chosen.data), chosen), aims, chosen)

    retriever = Retriever(corpus, aims, *_embedder(chosen, objects))
    picks = retriever.pick(chosen.n, chosen.seed)
    if len(picks) < chosen.n:
        log.warning("The corpus has only %d tasks to give without repeats.", len(picks))
    rows = [
        task_row(corpus[pick], i) | note
        for i, (pick, note) in enumerate(zip(picks, retriever.explain(picks), strict=True))
    ]
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(row["kind"] for row in rows).most_common())
    log.info("Picked %s; %d distinct. Uncertainty left: %.3f of 1.", kinds, len(set(picks)), rows[-1]["uncertainty"])
    if chosen.out:
        write_rows(Path(chosen.out).expanduser(), rows)
    return rows


def _embedder(settings: SelectSettings, objects: dict[str, Any]) -> tuple["Embedder", SelectSettings, str]:
    from stepwell.engine.hardware import choose_hardware
    from stepwell.engine.loading import load_for_inference, load_tokenizer
    from stepwell.methods.ttc.embedders import PolicyEmbedder, SentenceEmbedder

    hardware = choose_hardware(settings.device, settings.dtype)
    name, device = settings.embedder or ("policy" if settings.model else EMBEDDING_MODEL), str(hardware.device)
    if name != "policy":
        return SentenceEmbedder(name, device), settings, device
    if not settings.model:
        raise InputError("--embedder policy needs a --model.")
    source = model_source(objects.get("model", settings.model))
    model = load_for_inference(source, hardware).model
    return PolicyEmbedder(model, load_tokenizer(source, objects.get("tokenizer", settings.tokenizer))), settings, device
