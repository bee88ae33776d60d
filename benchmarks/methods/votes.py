"""How good a label is a vote? Compares the rules on the responses of `stepwell eval --samples N --out FILE.jsonl`.

    python benchmarks/methods/votes.py FILE.jsonl [--samples 8]

The answers only mark the outcome. No rule sees them.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from stepwell import Group, Rollout, Task
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import QuestionResult
from stepwell.grading.equivalence import equivalent
from stepwell.grading.working import check_working
from stepwell.rewards.voting import Vote, Voting, final_ballots, majority

TRAINING_RULES = {"without copies": Voting(copied_votes=False), "checked": Voting("any", False, check_working=True)}


def group_of(result: QuestionResult, samples: int | None) -> Group:
    rollouts = [Rollout(text=text, finish=end) for text, end in zip(result.responses, result.finish, strict=True)]
    return Group(task=Task(id=result.id, question=result.question), rollouts=tuple(rollouts[:samples]))


def is_right(vote: Vote, result: QuestionResult) -> bool:
    return bool(vote.answer and result.answer and equivalent(result.answer, vote.answer))


def outcomes(results: list[QuestionResult], samples: int | None) -> dict[str, list[bool]]:
    found = defaultdict(list)
    for result in results:
        group = group_of(result, samples)
        plain = Voting()(group)
        found["answer: greedy"].append(bool(result.greedy))
        found["answer: plain vote"].append(is_right(plain, result))
        found["answer: checked vote"].append(is_right(majority(*final_ballots(group, "any", checked=True)), result))
        found["answer: any response"].append(any(result.correct[:samples]))
        agreement = "up to 1/4" if plain.share <= 0.25 else "up to 1/2" if plain.share <= 0.5 else "over 1/2"
        found[f"plain vote: agreement {agreement}"].append(is_right(plain, result))
        for name, voting in TRAINING_RULES.items():
            if (vote := voting(group)).count >= 2 and vote.support > vote.cast / 2:
                found[f"label: {name}"].append(is_right(vote, result))
        for rollout, ballot, right in zip(group.rollouts, Voting().ballots(group), result.correct, strict=False):
            if ballot:
                found[f"response: working {check_working(result.question, rollout.text, ballot)}"].append(bool(right))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--samples", type=int, help="use only so many of each question's responses")
    args = parser.parse_args()
    for name, right in sorted(outcomes(Evaluation.load(args.file).results, args.samples).items()):
        print(f"{name:<36}{fmean(right):7.1%} right, of {len(right):,}")
