"""Tool calls. The reference is a JSON list of them, in no order, and an empty list means that none is wanted."""

import json
from typing import Any

from stepwell.core import Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.grading.call_arguments import faults, typed
from stepwell.grading.call_syntax import UNREADABLE, Call, Calls, calls_in, read_calls, written
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds.base import Grader, Kind, Prompt, solution_text

NAME_CREDIT = 0.2
NOT_CALLS = "the reference is not a list of calls"
NO_CALL_REPLY = "None of the tools fits this request."


class CallGrader(Grader):
    def obstacle(self, task: Task) -> str | None:
        return None if _references(task) else NOT_CALLS

    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
        references = _references(task)
        if not references:
            return Verdict.unscorable(NOT_CALLS)
        schemas = _schemas(task)
        found = read_calls(rollout.text, {*schemas, *(call["name"] for calls in references for call in calls)})
        if not found.calls and (reason := _why_no_answer(found, rollout)):
            return Verdict.binary(False, reason, well_formed=False)
        try:
            score, reason = max(_credit(wanted, found, schemas) for wanted in references)
        except RecursionError:
            return Verdict.binary(False, "the arguments are nested too deeply", well_formed=False)
        return Verdict(score=score, correct=score == 1, reason=reason, well_formed=not found.malformed)


class ToolCall(Kind):
    name = "call"
    grader = CallGrader
    subject = "function calling"
    by_rule = True

    def stated(self, task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
        schemas = _schemas(task)
        found = read_calls(rollout.text, schemas)
        if found.malformed or (not found.calls and _why_no_answer(found, rollout)):
            return None
        try:
            arguments = [typed(call["arguments"], schemas.get(call["name"])) for call in found.calls]
        except RecursionError:
            return None
        texts = [
            f'{{"name": {_json(call["name"])}, "arguments": {_json(values)}}}'
            for call, values in zip(found.calls, arguments, strict=True)
        ]
        return Verbatim(f"[{', '.join(sorted(texts))}]")

    def prompts(self, usual: str) -> list[Prompt]:
        """The template asks for calls in the way that the model was trained to make them."""
        return []

    def reply(self, task: Task, answer_format: AnswerFormat) -> str:
        """In the plain format, which the renderer turns into the model's."""
        solution, references = solution_text(task), _references(task)
        if not references or read_calls(solution, _schemas(task)).calls:
            return solution
        calls = [
            {"name": call["name"], "arguments": _example(call["accepted"])} if "accepted" in call else call
            for call in references[0]
        ]
        return "\n".join(filter(None, [solution, written(calls)])) or NO_CALL_REPLY


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _schemas(task: Task) -> dict[str, Any]:
    return {tool["function"]["name"]: tool["function"].get("parameters") for tool in task.tools}


def _references(task: Task) -> list[list[Call]]:
    references = (_reference(text) for text in (task.answer, *task.other_answers) if text)
    return [calls for calls in references if calls is not None]


def _reference(text: str) -> list[Call] | None:
    """A JSON list of calls, or calls as a model writes them."""
    try:
        items = json.loads(text)
        items = items if isinstance(items, list) else [items]
        calls = [[item] if _lists_values(item) else calls_in(item) for item in items]
        return [call for each in calls for call in each] if all(calls) else None
    except UNREADABLE:
        found = read_calls(text)
        return found.calls if found.calls and not found.malformed else None


def _lists_values(item: Any) -> bool:
    accepted = item.get("accepted") if isinstance(item, dict) and isinstance(item.get("name"), str) else None
    return isinstance(accepted, dict) and all(isinstance(values, list) for values in accepted.values())


def _example(value: Any) -> Any:
    """The first of each list of accepted values."""
    if isinstance(value, list):
        return [_example(item) for item in value]
    if isinstance(value, dict) and all(isinstance(values, list) for values in value.values()):
        choices = {key: [item for item in values if item != ""] for key, values in value.items()}
        return {key: _example(values[0]) for key, values in choices.items() if values}
    return value


def _why_no_answer(found: Calls, rollout: Rollout) -> str:
    """Of a reply without calls. Only a finished reply in words has chosen to make none."""
    if rollout.finish == "length":
        return "cut off before a call"
    if found.malformed:
        return "a call is malformed"
    return "" if outside_thinking(rollout.text).strip() else "the reply is empty"


def _credit(wanted: list[Call], found: Calls, schemas: dict[str, Any]) -> tuple[float, str]:
    """The calls are paired in the best way. Each that is missing, extra or malformed costs a call's share."""
    given = found.calls
    if not given:
        return (0.0, "makes no call") if wanted else (1.0, "rightly makes no call")
    table = [[_compared(reference, call, schemas) for call in given] for reference in wanted]
    pairs = [(row, column) for row, column in _best_pairs(table) if table[row][column][0]]
    rows, columns = {row for row, _ in pairs}, {column for _, column in pairs}
    reasons = [
        *(f"the call of {call['name']!r:.80} is extra" for n, call in enumerate(given) if n not in columns),
        *(f"the call of {call['name']!r:.80} is missing" for n, call in enumerate(wanted) if n not in rows),
        *(table[row][column][1] for row, column in pairs),
        "a call is malformed" if found.malformed else "",
    ]
    score = sum(table[row][column][0] for row, column in pairs) / max(len(wanted), len(given) + found.malformed)
    return score, "; ".join([reason for reason in reasons if reason][:2]) or "every call is right"


def _best_pairs(table: list[list[tuple[float, str]]]) -> list[tuple[int, int]]:
    scores = [[score for score, _ in row] for row in table]
    favourites = [row.index(max(row)) for row in scores]
    if len(set(favourites)) == len(favourites):
        return list(enumerate(favourites))
    from scipy.optimize import linear_sum_assignment  # It is slow to import, and seldom needed.

    return list(zip(*linear_sum_assignment(scores, maximize=True), strict=True))


def _compared(reference: Call, call: Call, schemas: dict[str, Any]) -> tuple[float, str]:
    name = reference["name"]
    if call["name"] != name:
        return 0.0, ""
    bfcl = "accepted" in reference
    accepted = reference["accepted"] if bfcl else {key: [value] for key, value in reference["arguments"].items()}
    found = faults(call["arguments"], accepted, schemas.get(name), bfcl=bfcl)
    wrong = [key for key, fault in found.items() if fault]
    if not wrong:
        return 1.0, ""
    share = 1 - len(wrong) / len(found)
    return NAME_CREDIT + (1 - NAME_CREDIT) * share, f"{wrong[0]!r:.80} of {name!r:.80} is {found[wrong[0]]}"
