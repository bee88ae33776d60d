"""`stepwell.tiers` and `stepwell tiers`."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from stepwell.commands.objects import separate
from stepwell.core import TIERS, InputError, Row, Task
from stepwell.core.settings import validated
from stepwell.core.terminal import show_messages
from stepwell.data.reading import read_tasks
from stepwell.data.rows import check_destination, suite_fields, write_new_rows
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import SandboxSettings
from stepwell.methods.tarot.tiering.cases import Draft
from stepwell.methods.tarot.tiering.offline import OfflineBuilder
from stepwell.methods.tarot.tiering.oracle import Oracle
from stepwell.methods.tarot.tiering.problems import read_problem, solutions_of
from stepwell.methods.tarot.tiering.settings import TiersConfig
from stepwell.methods.tarot.tiering.written import WrittenBuilder

FORMAT_VERSION = 1
OFFLINE_LIMITS = {"max_lines": 50_000, "seconds": 1.0}
"""An input that nobody chose must not make a right but plain solution time out."""
WRITTEN_LINES = 5_000_000
IDS_LISTED = 20


def tiers(data: Any = None, out: Any = None, **settings: Any) -> dict[str, Any]:
    """Writes coding problems with four tiers of tests to `out`, and returns a report of the yield.

    The other keywords are the flags of `stepwell tiers`. Without `model`, the tests are made offline.
    """
    show_messages()
    values, objects = separate({"data": data, "out": out, **settings})
    config = validated(TiersConfig, values)
    sandbox = config.part(SandboxSettings)
    if not (config.data and config.out):
        raise InputError("Give coding problems with --data, and a new file with --out.")
    if objects.keys() - {"data"}:
        raise InputError("Replies are kept under the model's name, so tiers needs a name or a folder as its model.")
    path = Path(config.out).expanduser()
    check_destination(path)
    tasks = read_tasks(objects.get("data", config.data), config.part(DataSettings), keep_columns=True)
    written = WrittenBuilder(config, path) if config.model else None
    limits: dict[str, Any] = {"max_lines": WRITTEN_LINES, "seconds": sandbox.code_seconds}
    with closing(Oracle(sandbox, **(limits if written else OFFLINE_LIMITS))) as oracle:
        checked = oracle.map(partial(_draft, config, oracle), tasks, "Checking solutions")
        drafts = [draft for draft in checked if isinstance(draft, Draft)]
        if written:
            written.fill(drafts, oracle)
        else:
            oracle.map(lambda draft: OfflineBuilder(draft, oracle, config.seed).fill(), drafts, "Making tests")
    report = _report(tasks, checked, config.tests_per_tier)
    if not (rows := [_row(draft) for draft in checked if _why_left_out(draft) is None and isinstance(draft, Draft)]):
        causes = Counter(entry["reason"] for entry in report["left_out"])
        causes.update(reason for tier in report["tiers"].values() for reason in Counter(tier["dropped"]).elements())
        raise InputError(
            f"No problem got a tiered test: {'; '.join(f'{cause} ({n})' for cause, n in causes.most_common(5))}. "
            "--solution-column names the reference solutions, and --tests-column the tests."
        )
    write_new_rows(path, rows)
    return report | ({"requests": written.requests} if written else {})


def _draft(config: TiersConfig, oracle: Oracle, task: Task) -> Draft | str:
    """Or why there is none."""
    if not task.suite:
        return "no tests"
    solutions = solutions_of(task, config.solution_column)
    working = next((solution for solution in solutions if all(oracle.passes(solution, task.suite))), None)
    if working is None:
        return "the reference solution fails its own tests" if solutions else "no reference solution"
    return Draft(read_problem(task, working), config.tests_per_tier)


def _why_left_out(draft: Draft | str) -> str | None:
    if isinstance(draft, str):
        return draft
    if any(draft.tests.values()):
        return None
    return "no new test survived" if draft.problem.examples else "its tests have no literal inputs"


def _row(draft: Draft) -> Row:
    task = draft.problem.task
    return {
        "id": task.id,
        "prompt": json.dumps(task.messages) if task.messages else task.question,
        "tests": json.dumps(suite_fields(replace(draft.problem.suite, tests=draft.all_tests()))),
        "reference_solution": draft.problem.solution,
        "format_version": FORMAT_VERSION,
        **({"tools": json.dumps(task.tools)} if task.tools else {}),
    }


def _report(tasks: Sequence[Task], checked: Sequence[Draft | str], per_tier: int) -> dict[str, Any]:
    drafts = [draft for draft in checked if isinstance(draft, Draft)]
    reasons = zip(tasks, map(_why_left_out, checked), strict=True)
    left_out = [{"id": task.id, "reason": reason} for task, reason in reasons if reason]
    return {
        "format_version": FORMAT_VERSION,
        "problems": len(tasks),
        "written": len(tasks) - len(left_out),
        "with_every_tier": sum(all(draft.tests.values()) for draft in drafts),
        "with_every_tier_full": sum(not any(map(draft.room, TIERS)) for draft in drafts),
        "tiers": {
            tier: {
                "tests": sum(len(draft.tests[tier]) for draft in drafts),
                "wanted": per_tier * len(drafts),
                "problems": sum(bool(draft.tests[tier]) for draft in drafts),
                "dropped": dict(sum((draft.dropped[tier] for draft in drafts), Counter[str]()).most_common()),
            }
            for tier in TIERS
        },
        "left_out": left_out,
    }


def tiers_text(report: dict[str, Any]) -> str:
    lines = [
        f"Wrote {report['written']:,} of {report['problems']:,} problems. {report['with_every_tier']:,} have all four "
        f"tiers, and {report['with_every_tier_full']:,} have all four full."
    ]
    for name, tier in report["tiers"].items():
        lines.append(f"{name}: {tier['tests']:,} of {tier['wanted']:,} tests, in {tier['problems']:,} problems")
        lines += [f"  dropped {count:,}: {reason}" for reason, count in tier["dropped"].items()]
    left_out = defaultdict(list)
    for entry in report["left_out"]:
        left_out[entry["reason"]].append(entry["id"])
    for reason, ids in left_out.items():
        more = ", and more that --json lists" if len(ids) > IDS_LISTED else ""
        lines.append(f"Left out {len(ids):,}, {reason}: {', '.join(map(repr, ids[:IDS_LISTED]))}{more}")
    if requests := report.get("requests"):
        lines.append(f"Requests: {requests['made']:,} made, {requests['reused']:,} answered from earlier replies.")
    return "\n".join(lines)
