"""Why a source's tasks have their kinds, and what to pass where no rule fits them."""

from stepwell.data.reading import Reading

REASONS = {
    "code": "the rows have tests",
    "choice": "the rows have options",
    "call": "the answers are calls, or the rows offer tools",
    "sql": "the answers are queries, or the rows name a database",
    "json": "the answers are objects or arrays, or the rows have a schema",
    "label": "the answers are classes that recur, or stand in a column of classes",
    "multilabel": "the answers are sets of classes",
    "text": "the answers are short texts",
    "judged": "the answers are free text",
    "math": "the answers are numbers or formulas, or show no other kind",
    "gym": "the generator has its own scorer",
}


def kind_lines(reading: Reading, declared: str | None) -> list[str]:
    report = reading.report
    lines = []
    for kind, _ in report.kinds.most_common():
        example = next((task.answer for task in reading.tasks if task.kind == kind and task.answer), None)
        if kind == declared or ("kind" in report.mapping and kind not in ("code", "choice")):
            reason = "it was asked for" if kind == declared else "the column of kinds says so"
        else:
            reason = "there are no answers to tell by" if kind == "math" and not example else REASONS[kind]
        lines.append(f"Kind {kind}, because {reason}.")
        if kind == "judged" and example and kind != declared:
            lines.append(
                f"No rule can grade answers such as {example[:80]!r}. Pass --judge MODEL to have them compared, "
                "--reward FILE.py:NAME to score the replies yourself, or --kind text if the wording must match."
            )
    if unread := report.unread_answers():
        lines.append(unread)
    elif report.unlabelled == report.kinds.total():
        lines.append(
            "No answers were found. Name their column with --answer-column, or score the replies with --reward. "
            "Otherwise, training uses the model's votes."
        )
    return lines
