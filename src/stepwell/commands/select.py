"""`stepwell.select` and `stepwell select`: a curriculum for another trainer."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.commands.objects import model_and_tokenizer, separate
from stepwell.core import InputError, log
from stepwell.core.settings import PathText, Settings, TextList, setting, validated
from stepwell.core.terminal import show_messages
from stepwell.data.reading import read_tasks
from stepwell.data.rows import check_destination, task_row, write_new_rows
from stepwell.data.settings import DataSettings
from stepwell.engine.settings import EMBEDDING_MODEL, HardwareSettings, LoadingSettings
from stepwell.methods.curricula.ttc.retriever import Retriever, cleaned
from stepwell.methods.curricula.ttc.settings import CleaningSettings, RetrievalSettings

if TYPE_CHECKING:
    from stepwell.methods.curricula.ttc.embedders import Embedder


class SelectionSettings(Settings):
    topic = "Selection"
    data: TextList = setting([], "The corpus: a file, a Hub name or a generator. Repeat to mix.")
    targets: TextList = setting([], "Questions to aim at. Their answers are never read.")
    n: int = setting(1000, "Tasks to pick.", ge=1, le=10**7)
    out: PathText | None = setting(None, "A new .jsonl or .parquet file. Default: JSON lines on standard output.")


class SelectConfig(
    LoadingSettings, HardwareSettings, SelectionSettings, RetrievalSettings, CleaningSettings, DataSettings
):
    pass


def select(data: Any = None, targets: Any = None, n: int | None = None, **settings: Any) -> list[dict[str, Any]]:
    """Picks `n` tasks from a corpus for the targets, and returns them as rows in order.

    The other keywords are the flags of `stepwell select`. With `out`, the rows are also written there.
    """
    show_messages()
    values, objects = separate({"data": data, "targets": targets, "n": n, **settings})
    config = validated(SelectConfig, values)
    config = config.by_default(embedder="policy" if config.model else EMBEDDING_MODEL)
    config = config.by_default(regularization=config.usual_regularization)
    if not config.data or not config.targets:
        raise InputError("Give a corpus with --data and at least one question with --targets.")
    if config.out:
        check_destination(Path(config.out).expanduser())
    aims = [task.without_labels() for task in read_tasks(objects.get("targets", config.targets), config, split="test")]
    corpus, _ = cleaned(read_tasks(objects.get("data", config.data), config), aims, config)

    retriever = Retriever(corpus, aims, *_embedder(config, objects))
    picks = retriever.pick(config.n, config.seed)
    if len(picks) < config.n:
        log.warning("The corpus has only %d tasks to give without repeats.", len(picks))
    rows = [
        task_row(corpus[pick], i) | note
        for i, (pick, note) in enumerate(zip(picks, retriever.explain(picks), strict=True))
    ]
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(row["kind"] for row in rows).most_common())
    log.info("Picked %s; %d distinct. Uncertainty left: %.3f of 1.", kinds, len(set(picks)), rows[-1]["uncertainty"])
    if config.out:
        write_new_rows(Path(config.out).expanduser(), rows)
    return rows


def _embedder(config: SelectConfig, objects: dict[str, Any]) -> tuple["Embedder", RetrievalSettings, str]:
    from stepwell.engine.hardware import choose_hardware
    from stepwell.engine.loading import load_for_inference, load_tokenizer
    from stepwell.methods.curricula.ttc.embedders import PolicyEmbedder, SentenceEmbedder

    hardware = choose_hardware(config.device, config.dtype)
    if config.embedder != "policy":
        return SentenceEmbedder(config.embedder, str(hardware.device)), config, str(hardware.device)
    if not config.model:
        raise InputError("--embedder policy needs a --model.")
    source, tokenizer = model_and_tokenizer(config, objects)
    policy = load_for_inference(source, hardware, four_bit=config.load_in_4bit)
    return PolicyEmbedder(policy.model, load_tokenizer(source, tokenizer)), config, str(hardware.device)
