"""A whole kind of task in one file: words in order, as in "ant > bee"."""

import re

from stepwell import Verdict
from stepwell.grading.equivalence import Verbatim
from stepwell.kinds.base import Grader, Kind

CHAIN = re.compile(r"\w+(?: ?> ?\w+)+")


def chain_in(text):
    found = CHAIN.search(text)
    return found and found[0].replace(" ", "").lower()


class SortingGrader(Grader):
    def verdict(self, task, rollout):
        chain = chain_in(rollout.text)
        return Verdict.binary(chain == chain_in(task.answer), f"sorted {chain}", well_formed=bool(chain))


class Sorting(Kind):
    name = "sorting"
    grader = SortingGrader

    def recognises(self, answer):
        return bool(CHAIN.fullmatch(answer))

    def instruction(self, *, large, boxed_only):
        return "Join them with >."

    def stated(self, task, rollout, answer_format):
        chain = chain_in(rollout.text)
        return chain and Verbatim(chain)

    def reply(self, task, answer_format):
        return f"So {task.answer}"
