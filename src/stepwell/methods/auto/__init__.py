"""The default: the methods that fit the input, with safeguards and aids that named methods leave off."""

from stepwell.core.given import by_size
from stepwell.loop import Method
from stepwell.methods.auto.luck import Discount, without_lucky
from stepwell.methods.auto.mending import Mending
from stepwell.methods.auto.rehearsal import Rehearsal

AUTO = Method(
    hooks=(Discount, Mending, Rehearsal),
    preparations=(without_lucky,),
    traits=frozenset({"self-tuning"}),
    defaults={
        # A small model's samples at 1 are mostly far worse than its greedy reply, which leaves few groups with signal.
        "temperature": by_size(0.7, 1.0),
        # Questions from the corpus would say little about the targets.
        "validation": lambda given: 0 if given["targets"] or "asks targets" in given.traits else 64,
    },
)
