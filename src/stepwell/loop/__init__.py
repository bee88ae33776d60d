"""The step, and the run around it. Methods plug in through `method.Method`."""

from stepwell.loop.method import Context, Execute, MakePicker, MakeSource, Method, more_steps
from stepwell.loop.problems import Problems
from stepwell.loop.solver import Collector, Solver
