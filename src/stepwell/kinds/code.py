"""Python programs, graded by the task's tests in the sandbox."""

from statistics import fmean

from stepwell.core import CodeSuite, CodeTest, Group, Model, Rollout, StepwellError, Task, Verdict, describe, log
from stepwell.core.python_source import parse_python
from stepwell.grading.code_blocks import extract_code
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.settings import AnswerFormat, RewardSettings
from stepwell.kinds.base import Ballots, Grader, Kind, Pairs, Prompt, leading, solution_text
from stepwell.sandbox.client import ServerPool
from stepwell.sandbox.helper import FAILURES
from stepwell.sandbox.plan import Plan, Ungradable, plan_suite
from stepwell.sandbox.suites import Result, passes, run_suite

NO_TESTS = CodeSuite(tests=())
TEST_RUNNER = ("stepwell.sandbox.pytest_cases", "unittest", "pdb")
FENCE = "```"
_ANY_FUNCTION = CodeSuite(tests=(CodeTest(style="assert", input="assert solution()"),))
"""Makes a block that defines a function win over a usage example."""


class CodeGrader(Grader):
    def __init__(self, settings: RewardSettings, judge: Model | None = None, workers: int | None = None) -> None:
        """Starts a server at once, so that a system that can't confine code is refused before any training."""
        super().__init__(settings)
        self._servers = ServerPool(settings.code_memory_mb, unconfined=settings.unconfined_code, workers=workers)
        try:
            with self._servers.borrow() as server:
                problem = server.problem
        except FAILURES as error:
            raise StepwellError(f"The code sandbox failed to start ({describe(error)}).") from error
        if problem:
            log.warning("Model-written code runs wholly or partly unconfined, with your rights (%s).", problem)

    def obstacle(self, task: Task) -> str | None:
        """Why no completion for this task could be graded. Runs nothing."""
        try:
            plan_suite(task.suite or NO_TESTS)
        except Ungradable as reason:
            return str(reason)
        return None

    def grade(self, pairs: Pairs) -> list[Verdict]:
        jobs = [(task.suite or NO_TESTS, task.question, rollout.text) for task, rollout in pairs]
        distinct = list(dict.fromkeys(jobs))
        verdicts = dict(zip(distinct, self._servers.map(lambda job: self._grade(*job), distinct), strict=True))
        return [verdicts[job] for job in jobs]

    def _grade(self, suite: CodeSuite, question: str, completion: str) -> Verdict:
        try:
            plan = plan_suite(suite)
        except Ungradable as reason:
            return Verdict.unscorable(str(reason))
        code = extract_code(completion, suite, plan)
        if code is None or parse_python(code) is None:
            problem = "no code" if code is None else "not valid Python"
            return Verdict(score=0.0, correct=False, reason=problem, tests=(False,) * len(suite.tests))
        try:
            with self._servers.borrow(_slow_libraries(code, plan)) as server:
                results = run_suite(server, code, suite, self.settings.code_seconds, question)
        except FAILURES as error:
            return Verdict.unscorable(f"the sandbox failed ({describe(error)})")
        return self._verdict(results)

    def _verdict(self, results: list[list[Result]]) -> Verdict:
        """What checked nothing earns nothing, and costs nothing."""
        counted = [kept for test in results if (kept := [case for case in test if case.status != "unchecked"])]
        cases = [case for test in counted for case in test]
        if broken := next((case for case in cases if case.status == "broken"), None):
            return Verdict.unscorable(broken.detail)
        if not cases:
            return Verdict.unscorable("no check on the code ran")
        undecided = [case for case in cases if case.status == "undecided"]
        # A program that is wrong in any case is wrong, so it can't hide that behind another case.
        if undecided and not any(case.status == "failed" for case in cases):
            return Verdict.unscorable(undecided[0].detail)
        passed = [case.status == "passed" for case in cases]
        reason = f"passed {sum(passed)} of {len(passed)} tests"
        if not all(passed):
            reason += f"; test {passed.index(False) + 1}: {cases[passed.index(False)].detail}"
        share = fmean(fmean(case.status == "passed" for case in test) for test in counted)
        score = share if self.settings.code_reward == "fraction" else float(all(passed))
        tests = tuple(map(passes, results))
        return Verdict(score=score, correct=all(passed), reason=reason, well_formed=True, tests=tests)

    def close(self) -> None:
        self._servers.close()


class Code(Kind):
    name = "code"
    grader = CodeGrader
    subject = "programming"
    no_reference = "no tests"
    declarable = False
    votable = False
    columns = ("test_list", "entry_point", "input_output")

    def instruction(self, *, large: bool, boxed_only: bool) -> str:
        return "Reply with the complete Python solution in one ```python block."

    def prompts(self, usual: str) -> list[Prompt]:
        fence = f"{FENCE}python\n"
        brief = "Reply with the Python solution alone, without comments, a docstring or tests."
        return [
            Prompt(brief, fence),
            Prompt(opening=fence),
            Prompt(f"Think about the approach and its edge cases first. {usual}", style="reasoning"),
            Prompt(leading(usual)),
            Prompt(brief),
            Prompt(leading(brief), fence),
        ]

    def recount(self, group: Group, ballots: Ballots, answer_format: AnswerFormat) -> Ballots:
        return [_program(rollout) for rollout in group.rollouts]

    def reply(self, task: Task, answer_format: AnswerFormat) -> str:
        solution = solution_text(task)
        return solution if FENCE in solution or not solution else f"{FENCE}python\n{solution}\n{FENCE}"


def _program(rollout: Rollout) -> str | None:
    """Without tests, only the same text counts as the same program."""
    code = extract_code(rollout.text, _ANY_FUNCTION, plan_suite(_ANY_FUNCTION))
    return Verbatim(code) if code and parse_python(code) else None


def _slow_libraries(code: str, plan: Plan) -> tuple[str, ...]:
    """These take far longer to import than most suites take to run. Servers without them fork faster."""
    runner = TEST_RUNNER if "pytest" in plan.libraries or any(test.get("cases") for test in plan.tests) else ()
    return (*runner, *(name for name in ("numpy", "pandas") if name in code or name in plan.libraries))
