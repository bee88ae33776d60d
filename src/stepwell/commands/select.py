"""`stepwell.select` and `stepwell select`: a curriculum for another trainer."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.commands.objects import model_and_tokenizer, separate
from stepwell.core import InputError, log
from stepwell.core.given import Given, flat
from stepwell.core.settings import PathText, Settings, TextList, setting
from stepwell.core.terminal import show_messages
from stepwell.data.reading import read_tasks
from stepwell.data.rows import check_destination, task_row, write_new_rows
from stepwell.data.settings import DataSettings
from stepwell.engine.settings import EMBEDDING_MODEL, HardwareSettings, LoadingSettings
from stepwell.methods.ttc.retriever import Retriever, cleaned
from stepwell.methods.ttc.settings import CleaningSettings, RetrievalSettings

if TYPE_CHECKING:
    from stepwell.methods.ttc.embedders import Embedder


class SelectionSettings(Settings):
    topic = "Selection"
    data: TextList = setting([], "The corpus: a file, a Hub name or a generator. Repeat to mix.")
    targets: TextList = setting([], "Questions to aim at. Their answers are never read.")
    n: int = setting(1000, "Tasks to pick.", ge=1, le=10**7)
    out: PathText | None = setting(None, "A new .jsonl or .parquet file. Default: JSON lines on standard output.")


FLAGS = flat(LoadingSettings, HardwareSettings, SelectionSettings, RetrievalSettings, CleaningSettings, DataSettings)
DEFAULTS = {"embedder": lambda s: "policy" if s["model"] else EMBEDDING_MODEL}


def select(data: Any = None, targets: Any = None, n: int | None = None, **settings: Any) -> list[dict[str, Any]]:
    """Picks `n` tasks from a corpus for the targets, and returns them as rows in order.

    The other keywords are the flags of `stepwell select`. With `out`, the rows are also written there.
    """
    show_messages()
    values, objects = separate({"data": data, "targets": targets, "n": n, **settings})
    given = replace(Given.of(FLAGS, values), defaults=DEFAULTS)
    chosen, reading = given.part(SelectionSettings), given.part(DataSettings)
    if not chosen.data or not chosen.targets:
        raise InputError("Give a corpus with --data and at least one question with --targets.")
    if chosen.out:
        check_destination(Path(chosen.out).expanduser())
    aims = [task.without_labels() for task in read_tasks(objects.get("targets", chosen.targets), reading, split="test")]
    corpus, _ = cleaned(read_tasks(objects.get("data", chosen.data), reading), aims, given.part(CleaningSettings))

    retriever = Retriever(corpus, aims, *_embedder(given, objects))
    picks = retriever.pick(chosen.n, given["seed"])
    if len(picks) < chosen.n:
        log.warning("The corpus has only %d tasks to give without repeats.", len(picks))
    rows = [
        task_row(corpus[pick], i) | note
        for i, (pick, note) in enumerate(zip(picks, retriever.explain(picks), strict=True))
    ]
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(row["kind"] for row in rows).most_common())
    log.info("Picked %s; %d distinct. Uncertainty left: %.3f of 1.", kinds, len(set(picks)), rows[-1]["uncertainty"])
    if chosen.out:
        write_new_rows(Path(chosen.out).expanduser(), rows)
    return rows


def _embedder(given: Given, objects: dict[str, Any]) -> tuple["Embedder", RetrievalSettings, str]:
    from stepwell.engine.assembly import hardware_of, load_fitted
    from stepwell.methods.ttc.embedders import PolicyEmbedder, SentenceEmbedder

    settings, device = given.part(RetrievalSettings), str(hardware_of(given).device)
    if settings.embedder != "policy":
        return SentenceEmbedder(settings.embedder, device), settings, device
    if not given["model"]:
        raise InputError("--embedder policy needs a --model.")
    _, policy, tokenizer = load_fitted(given, *model_and_tokenizer(given, objects))
    return PolicyEmbedder(policy.model, tokenizer), settings, device
