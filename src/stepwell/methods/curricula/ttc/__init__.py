"""TTC-RL: train on tasks retrieved from a corpus for the targets."""

from dataclasses import replace

from stepwell.core import Curriculum, ModelFacts
from stepwell.engine.settings import EMBEDDING_MODEL
from stepwell.loop import CurriculumContext, MakePicker, Method, Problems, RunConfig
from stepwell.methods.curricula.staged import switch_step
from stepwell.methods.curricula.ttc.report import SECTION
from stepwell.methods.curricula.ttc.retriever import Retriever, cleaned
from stepwell.methods.curricula.ttc.settings import CleaningSettings, RetrievalSettings, TtcSettings
from stepwell.methods.curricula.ttc.source import Retrieved


def _source(context: CurriculumContext, picker: MakePicker) -> Curriculum:
    from stepwell.methods.curricula.ttc.embedders import PolicyEmbedder, SentenceEmbedder

    s, retrieval = context.config.part(TtcSettings), context.config.part(RetrievalSettings)
    name, device = retrieval.embedder, context.config.device
    embedder = (
        PolicyEmbedder(context.network, context.tokenizer) if name == "policy" else SentenceEmbedder(name, device)
    )
    retriever = Retriever(context.data, context.targets, embedder, retrieval, device)
    return Retrieved(retriever, picker, s.curriculum_size, s.reselect_every, context.config.seed)


def _clean(config: RunConfig, method: Method, problems: Problems) -> Problems:
    """A search for what is most like the targets would find any leak."""
    train, counts = cleaned(problems.train, problems.targets, config.part(CleaningSettings))
    return replace(problems, train=train, counts=problems.counts | counts)


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    """A method that chooses among the tasks, or discards some, needs more of them than the steps use."""
    steps = config.part(TtcSettings).reselect_every or switch_step(config) or config.steps
    size = (4 if method.selective else 1) * config.prompts_per_step * steps
    config = config.by_default(embedder=EMBEDDING_MODEL, curriculum_size=min(1000, size))
    return config.by_default(regularization=config.part(RetrievalSettings).usual_regularization)


TTC = Method(
    source=_source,
    settings=(RetrievalSettings, CleaningSettings, TtcSettings),
    defaults=(_defaults,),
    needs_corpus=True,
    needs_targets=True,
    sections=(SECTION,),
    preparations=(_clean,),
)
