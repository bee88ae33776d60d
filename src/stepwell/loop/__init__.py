"""The step, and the run around it. Methods plug in through `method.Method`."""

from stepwell.loop.algorithm import Algorithm
from stepwell.loop.config import RunConfig
from stepwell.loop.context import Context, CurriculumContext
from stepwell.loop.method import MakePicker, MakeSource, Method, Recipe, more_steps
from stepwell.loop.problems import Problems
