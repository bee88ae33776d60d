import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import Group, Rollout, Task
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.label import LabelGrader, named_label
from stepwell.rewards.voting import Voting

SUPPORT = ("account", "billing", "bug report", "shipping")
QUESTION = "My billing page is blank. Please help."


def task(labels=SUPPORT, answer=None):
    return Task(id="", question=QUESTION, kind="label", labels=labels, answer=answer)


def named(response, labels=SUPPORT, form="any", finish="stop"):
    return named_label(task(labels), Rollout(text=response, finish=finish), form).answer


@pytest.mark.parametrize(
    "response",
    [
        "billing",
        " Billing.",
        "**BILLING**",
        "Category: billing",
        '{"label": "billing"}',
        "This is a billing issue.",
        "The answer is billing.",
        "\\boxed{\\text{billing}}",
        "Maybe shipping. <answer>billing</answer>",
        "<think>shipping?</think>billing",
        "It is billing, not shipping.",
        "Not shipping but billing",
        "Billing rather than shipping",
        "I am not sure, but this looks like billing.",
        "Billing\n\nThe customer's account was charged for shipping twice.",
        "Shipping and account are unlikely.\nAnswer: billing",
        "The category is billing, because the account was charged.",
        "类别是billing。",
    ],
)
def test_one_label_is_found(response):
    assert named(response) == "billing"


@pytest.mark.parametrize(
    "response",
    [
        "",
        "refund",
        "rebilling",
        "billing or shipping",
        "billing, shipping",
        "billing/shipping",
        "1. billing\n2. shipping",
        "Category: billing\nCategory: shipping",
        "billing: 0.8, shipping: 0.2",
        "Billing. Or maybe shipping.",
        "The answer is billing or shipping.",
        "Answer: billing\nOr maybe shipping.",
        "\\boxed{shipping} or \\boxed{billing}",
        "Choose the category of this text from: account, billing, bug report, shipping.",
        "not billing",
        "The answer is not billing.",
        "It is not \\boxed{billing}",
        "This isn't a billing issue.",
        "This has nothing to do with billing.",
        "I don't think that it is billing.",
        "Neither shipping nor billing.",
        "Billing is not the right label.",
        "non-billing",
        "Das ist nicht billing",
        "Is it billing?\nNo.",
        "<think>billing",
        "\\boxed{refund}, although billing came close",
        QUESTION,
        'You wrote "my billing page is blank".',
    ],
)
def test_lists_denials_and_echoes_name_no_label(response):
    assert named(response) is None


@pytest.mark.parametrize(
    ("labels", "response", "label"),
    [
        (SUPPORT, "Bug_Report", "bug report"),
        (SUPPORT, f"{QUESTION}\nThat is a bug report.", "bug report"),
        (("spam", "not spam"), "This is not spam.", "not spam"),
        (("spam", "not spam"), "This isn't spam.", None),
        (("entailment", "not_entailment"), "Not entailment", "not_entailment"),
        (("positive", "very positive"), "Very positive!", "very positive"),
        (("refund or return", "other"), "It is refund or return, like the other ones.", "refund or return"),
        (("yes", "no"), "Yes, there is no doubt.", "yes"),
        (("yes", "no"), "No, it is not.", "no"),
        (("yes", "no"), "I have no idea.", None),
        (("yes", "no"), "yes no", None),
        (("yes", "no"), "No yes", None),
        (("yes", "no"), "Yes and no.", None),
        (("C", "C++", "C#"), "It is C++.", "C++"),
        (("-1", "0", "1"), "Label: -1", "-1"),
        (("0", "1"), "0.1", None),
        (("0", "1"), "10", None),
        (("0", "1"), "-1", None),
        (("1 star", "2 stars"), "1 moon", None),
        (("正面", "负面"), "这条评论是正面的。", "正面"),
        (("正面", "负面"), "不是正面", None),
        (("正面", "负面"), "正面或负面", None),
        (("긍정", "부정"), "긍정입니다.", "긍정"),
        (("спам", "письмо"), "Это СПАМ.", "спам"),
        (("肯定", "否定"), "肯定ではありません", None),
    ],
)
def test_awkward_labels(labels, response, label):
    assert named(response, labels) == label


def test_formats_and_cut_off_responses():
    responses = ["billing", "Answer: billing\n", "\\boxed{billing}"]
    found = [[named(text, form=form) is not None for text in responses] for form in ("any", "marked", "boxed")]
    assert found == [[True, True, True], [False, True, True], [False, False, True]]
    assert [named(text + " and so", finish="length") for text in responses] == [None, "billing", "billing"]


def test_verdicts():
    grade = LabelGrader(RewardSettings()).grade
    verdicts = grade([(task(answer="billing"), Rollout(text=text)) for text in ("Billing", "account", "?")])
    assert [(v.correct, v.well_formed) for v in verdicts] == [(True, True), (False, True), (False, False)]
    assert grade([(task(), Rollout(text="billing"))])[0].score is None


def test_spellings_of_a_label_vote_together_and_labels_apart():
    texts = ["1.0", "Label: 1", "It is 1.", "1 or 2", "2"]
    unlabelled = Task(id="", question="Rate 1 thing", kind="label", labels=("1", "1.0", "2"))
    vote = Voting(copied_votes=False)(Group(task=unlabelled, rollouts=tuple(Rollout(text=text) for text in texts)))
    assert (vote.answer, vote.agrees) == ("1", (False, True, True, False, False))
    assert type(vote.answer) is str


@given(st.lists(st.text(min_size=1, max_size=6).map(str.strip).filter(bool), min_size=1, max_size=4), st.text())
def test_any_label_is_found_as_itself_and_nothing_else_is(labels, noise):
    assert named(labels[0], tuple(labels)) == labels[0]
    assert named(noise, tuple(labels)) in (*labels, None)
