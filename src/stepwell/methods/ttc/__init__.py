"""TTC-RL: train on tasks retrieved from a corpus for the targets."""

from dataclasses import replace

from stepwell.core import Curriculum
from stepwell.core.given import Given
from stepwell.loop import Context, MakePicker, Method, Problems
from stepwell.methods.ttc.per_target import train_per_target
from stepwell.methods.ttc.report import SECTION
from stepwell.methods.ttc.retriever import Retriever, cleaned
from stepwell.methods.ttc.settings import CleaningSettings, RetrievalSettings, TtcSettings
from stepwell.methods.ttc.source import Retrieved


def _source(context: Context, picker: MakePicker) -> Curriculum:
    from stepwell.methods.ttc.embedders import PolicyEmbedder, SentenceEmbedder

    s, retrieval = context.given.part(TtcSettings), context.given.part(RetrievalSettings)
    name, device = retrieval.embedder, context.given["device"]
    embedder = PolicyEmbedder(context.model, context.tokenizer) if name == "policy" else SentenceEmbedder(name, device)
    retriever = Retriever(context.data, context.targets, embedder, retrieval, device)
    return Retrieved(retriever, picker, s.curriculum_size, s.reselect_every, context.seed)


def _clean(given: Given, problems: Problems) -> Problems:
    """A search for what is most like the targets would find any leak."""
    train, counts = cleaned(problems.train, problems.targets, given.part(CleaningSettings))
    return replace(problems, train=train, counts=problems.counts | counts)


TTC = Method(
    source=_source,
    settings=(RetrievalSettings, CleaningSettings, TtcSettings),
    traits=frozenset({"needs data", "needs targets"}),
    sections=(SECTION,),
    preparations=(_clean,),
    runner=train_per_target,
)
