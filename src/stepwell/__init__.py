"""Curriculum reinforcement learning for language models.

The names in `__all__` are the public interface. Importing them doesn't load torch.
"""

from importlib.metadata import version

from stepwell.commands.answer import answer
from stepwell.commands.compare import compare
from stepwell.commands.evaluate import evaluate
from stepwell.commands.export import export
from stepwell.commands.grade import grade
from stepwell.commands.probe import probe
from stepwell.commands.report import report
from stepwell.commands.select import select
from stepwell.commands.study import study
from stepwell.commands.tiers import tiers
from stepwell.commands.train import train
from stepwell.core import Curriculum, Group, InputError, Reward, Rollout, RunInterrupted, StepwellError, Task, Verdict
from stepwell.envs.builtin import builtin_tool
from stepwell.envs.tools import tool_calls
from stepwell.grading.equivalence import equivalent
from stepwell.grading.extraction import final_answer
from stepwell.methods.curricula.ttc.selectors import sift

__version__ = version("stepwell")
__all__ = [
    "Curriculum",
    "Group",
    "InputError",
    "Reward",
    "Rollout",
    "RunInterrupted",
    "StepwellError",
    "Task",
    "Verdict",
    "answer",
    "builtin_tool",
    "compare",
    "equivalent",
    "evaluate",
    "export",
    "final_answer",
    "grade",
    "probe",
    "report",
    "select",
    "sift",
    "study",
    "tiers",
    "tool_calls",
    "train",
]
