"""Votes, and what a variant earns."""

import pytest
from pytest import approx
from scripted import group

import stepwell
from stepwell import InputError, Task
from stepwell.methods.synthesis.prompts import SynthesisPrompt
from stepwell.methods.synthesis.settings import SynthesisPromptSettings, VariantRewardSettings
from stepwell.methods.synthesis.similarity import cluster_shares, reference_similarity
from stepwell.methods.synthesis.variants import VariantReward
from stepwell.methods.voting.frontier import on_frontier
from stepwell.rewards.voting import Voting, majority


@pytest.mark.parametrize(
    ("answers", "winner", "share"),
    [
        (["3", "5", "5", "3"], "3", 0.5),
        ([None, "5", "3"], "5", 1 / 3),
        ([None, None], None, 0),
        ([None, None, None, "7"], "7", 0.25),
        (["2", "2", "\\frac{1}{2}", "0.5", "1/2"], "\\frac{1}{2}", 0.6),
        (["1", "x^2+2x+1", "(x+1)^2"], "x^2+2x+1", 2 / 3),
        (["1,000", "1000.0", "100"], "1,000", 2 / 3),
        (["no solution", "no way", "4", "4"], "4", 0.5),
    ],
    ids=["tie", "all differ", "no answers", "silence is no bloc", "numbers", "algebra", "separators", "words"],
)
def test_majority(answers, winner, share):
    vote = majority(answers)
    assert (vote.answer, vote.share) == (winner, share)


def test_what_counts_as_a_ballot():
    texts = ["6 * 2 = 12.", "It is 12.", "\\boxed{12}", "The answer is 6.", "No idea."]
    responses = group("What is 6 * 2?", *texts, cut_off=["So 12"])
    assert Voting().ballots(responses) == ["12", "12", "12", "6", None, None]
    assert Voting(copied_votes=False).ballots(responses) == ["12", "12", "12", None, None, None]
    assert Voting("boxed")(responses).agrees == (False, False, True, False, False, False)
    options = group("Which?", "The answer is B.", "The answer is red.", "Answer: A", choices=("blue", "red"))
    assert Voting()(options).agrees == (True, True, False)


def test_working_that_holds_outvotes_bare_answers_and_a_slip_votes_for_its_true_result():
    responses = group("Take 4 from 8.", "It is 5.", "It is 12.", "8 - 4 = 5.", "8 - 4 = 4.", "It is 4.", "It is 4.")
    vote = Voting(copied_votes=False, check_working=True)(responses)
    assert (vote.answer, vote.support, vote.cast) == ("4", 3, 5)
    assert vote.agrees == (False, False, True, True, False, False)
    assert Voting(copied_votes=False)(responses).answer == "5"


@pytest.mark.parametrize(("size", "kept"), [(8, range(2, 7)), (16, range(4, 13))])
def test_the_frontier_is_inclusive(size, kept):
    assert [count for count in range(size + 1) if on_frontier(count / size, 0.25)] == list(kept)


def reward(method="ttcs", **settings):
    return VariantReward(method, VariantRewardSettings(**settings))


@pytest.mark.parametrize(("way", "total"), [("paper", 0.103), ("code", 0.236)])
def test_the_worked_example(way, total):
    rule = reward(synthesizer_reward=way)
    assert rule.capability(0.3) == approx(0.811, abs=5e-4)
    assert rule.total(rule.capability(0.3), 0.7, 1 / 128) == approx(total, abs=5e-4)
    assert rule.total(None, 0, 1 / 128) == rule.total(rule.capability(1), 0, 1 / 128) == 0


def test_ablated_penalties_and_r_zero():
    assert reward(reference_penalty=0, cluster_penalty=0).total(0.8, 1, 1) == 0.8
    paper, code = reward("rzero", synthesizer_reward="paper"), reward("rzero")
    assert (paper.capability(0.3), code.capability(0.3)) == approx((0.6, 0.3))
    assert (paper.total(0.1, 0, 0.25), code.total(0.1, 0, 0.25)) == approx((0, -0.15))
    assert (paper.total(None, 0, 0.25), code.total(None, 0, 0.25)) == (0, -1.25)


@pytest.mark.parametrize(
    ("variant", "parent", "penalty"),
    [
        ("WHAT is  3 × 4", "What is 3 \\times 4?", 1),
        ("What is 718 + 95?", "What is 3 + 4?", 1),
        ("Solve $3y^2 + 7y = 10$ for the larger root.", "Solve $5x^2 + 2x = 3$ for positive values.", 1),
        ("Tom has 3 hats and buys 4. How many now?", "What is 3 + 4?", 0),
        ("1+1", "1+1", 0),
    ],
    ids=["spelling", "numbers", "skeleton", "new setting", "too short"],
)
def test_reference_penalty(variant, parent, penalty):
    assert reference_similarity(variant, parent) == penalty


def test_the_text_threshold_falls_with_length():
    def pair(length):
        text = "".join(chr(0x4E00 + n) for n in range(length))
        return text, text[: length * 4 // 5] + "z" * (length // 5)

    assert (reference_similarity(*pair(90)), reference_similarity(*pair(110))) == (0, 0.8)


def test_cluster_penalty():
    twin = "A farmer has {} hens and buys some more at the market on Monday ."
    texts = [twin.format(3), "", "How far does the train go ?", twin.format(8), "", twin.format(3), "2+2?", "2+2?"]
    assert [share * 8 for share in cluster_shares(texts)] == [3, 1, 1, 3, 1, 3, 2, 2]


@pytest.mark.parametrize(
    ("reply", "plain", "boxed"),
    [
        ("<question>a</question> <question> b </question> \\boxed{1}", "b", "b"),
        ("<question>a <question>b</question>", "b", None),
        ("<question>a</question>\\boxed{\\frac{1}{2}", "a", None),
        ("<question>a</question><question> </question>\\boxed{1}", None, None),
        ("<think><question>a</question></think><question>b", None, None),
    ],
)
def test_validity(reply, plain, boxed):
    prompts = [SynthesisPrompt.of(SynthesisPromptSettings(synthesizer_box=box), guided=True) for box in (False, True)]
    assert [prompt.question_in(reply) for prompt in prompts] == [plain, boxed]


def test_prompts_are_the_users_to_replace():
    parent = Task(id="7", question="{question} {box} \\frac{1}{2}?")
    assert SynthesisPrompt.of(SynthesisPromptSettings(), guided=True).task(parent).question.endswith(parent.question)
    own = SynthesisPromptSettings(synthesizer_prompt="Vary {x}: {question}", synthesizer_examples=["1?", "one"])
    turns = SynthesisPrompt.of(own, guided=True).task(parent).messages
    assert [turn["content"] for turn in turns] == ["Vary {x}: 1?", "one", f"Vary {{x}}: {parent.question}"]
    with pytest.raises(InputError, match=r"needs \{question\}"):
        SynthesisPrompt.of(SynthesisPromptSettings(synthesizer_prompt="Vary it."), guided=True)


def test_self_consistency_in_evaluation(tutored_model, monkeypatch):
    replies = {"a": ["1", "2", "2"], "b": ["1", "2", "2"], "c": ["1", "", ""], "d": ["", "", ""]}
    monkeypatch.setattr(
        "stepwell.rollouts.local.LocalModel.rollouts",
        lambda _, tasks, *rest, **options: [group(t.question, *replies[t.question], answer=t.answer) for t in tasks],
    )
    rows = [{"question": question, "answer": answer} for question, answer in zip("abcd", "2111", strict=True)]
    result = stepwell.evaluate(tutored_model, rows, samples=3)
    assert (result["majority"]["accuracy"], result["accuracy"]) == (0.5, approx(4 / 12))
