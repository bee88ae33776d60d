"""Classification. The reference is one of the data set's labels, which the prompt lists."""

import random
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, pairwise

from stepwell.core import Rollout, Task, Verdict, derive_seed
from stepwell.core.thinking import outside_thinking
from stepwell.grading import languages
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import Extraction, explicit_text, tagged_answer
from stepwell.grading.languages import UNSPACED, WORD_CHARACTER, ascii_signs
from stepwell.grading.latex import last_box
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds.base import BOX, QUESTION, Evidence, Grader, Kind, Parts, Prompt, leading

MANY_LABELS = 200
FEW_LABELS = 10
LONGEST_LIST = 4000
"""In characters. More labels than fit would crowd out the text, so only the commonest are shown."""
LABELS_SHOWN = 30
LONGEST_LABEL = 80
CLOSING_MARKS = " .,;:!?。、।"
MAX_CHARACTERS = 4000
CONTEXT = 60

_LABELS = "Labels: {labels}"
_CHOOSE = "Choose the category of this text from: {labels}."
_WORD = re.compile(r"[^\W\d_][^\\^=$*+{}]*\+*")
_NUMBER = re.compile(r"[-+$]?[\d.,/]+%?")
_DECIMAL = re.compile(r"[-+$]?\d*\.\d+%?")
_NUMERALS = re.compile(r"\d[\d.,:/-]*")
_DIGITS = re.compile(r"(\d+)")
_SEPARATOR = re.compile(r"(?<=\w)[\s_-]+(?=\w)")
_EDGE = rf"(?:(?<!{WORD_CHARACTER})|(?!{WORD_CHARACTER}))"
_EVERYDAY_WORDS = ("a", "i", "no", "none", "other")
_SENTENCE = re.compile(r"[^.!?\n\"“”:]+")
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*|\\(?=[_ ])|[*`${}]|(?<!\w)_+|_+(?!\w)")
_DENIAL = (
    r"(?:\b(?:not(?! only)|no|non|nothing|unrelated|never|neither|nor|cannot|except)\b"
    rf"|\b(?:rather than|other than|instead of|anything but|far from)\b|\bun(?=-)|n['’]t\b|{languages.DENIAL}|[不非])"
)
_NEW_CLAUSE = r"(?:but|so|because|doubt|and (?:the|it|this|I))\b"
_DENIED_NEXT = re.compile(rf"{_DENIAL}(?:[ -]+(?!{_NEW_CLAUSE})[\w']+){{0,5}}[ \"'“(-]*$", re.IGNORECASE)
_RETRACTED = re.compile(
    rf"[\"'”)]?(?: (?:is|was|would be|does)(?: not|n['’]t| wrong| incorrect)\b|\?\sno\b|{languages.DENIAL_AFTER})",
    re.IGNORECASE,
)
_HEDGE = re.compile(rf"\b(?:or|maybe|perhaps|possibly|could|might|also|actually|wait)\b|{languages.OR}", re.IGNORECASE)
_SECOND_THOUGHT = re.compile(rf"(?:</answer>)?\W{{0,8}}(?:{_HEDGE.pattern}).*", re.IGNORECASE)
_HEADED = re.compile(r"^\W*(?:final )?(?:label|category|class|sentiment|intent|topic|rating)\W*:(.+)", re.I | re.M)
_SCALE = re.compile(r"(?<=\d) ?(?:/|out of) ?(\d+)(?!\d)")
_AFTER_EVERYDAY_WORD = r"(?:or|and|because|since|it|is|they|he|she|we|you|there|that|this)\b"
_TRUTH_WORDS = ({"true": "yes", "false": "no"}, {"yes": "true", "no": "false"})
_CLAUSE_START = re.compile(r"(?:^|[.:!?\n]|\b(?:label|category|class|sentiment|intent) is)[\s\"'“(\[-]*$")
_CLAUSE_END = re.compile(r"[ \"'”)\]]*(?:$|[.,;!\n(]|[-–—] |because\b|since\b)")


class LabelGrader(Grader):
    def obstacle(self, task: Task) -> str | None:
        return "the reference is none of the labels" if task.labels and task.answer not in task.labels else None

    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
        found = named_label(task, rollout, self.settings.answer_format)
        if found.answer is None:
            return Verdict.binary(False, found.reason, well_formed=False)
        correct = found.answer in (task.answer, *task.other_answers)
        return Verdict.binary(correct, f"chose {found.answer!r:.80}", well_formed=True)


class Label(Kind):
    name = "label"
    grader: type[Grader] = LabelGrader
    by_rule = True

    def claim(self, source: Evidence) -> dict[int, Task]:
        """Tasks that were declared to be labels still need the list of them."""
        members = {index: task for index, task in source.tasks.items() if task.kind == self.name and not task.labels}
        if _holds_labels(source.undecided.values(), source.columns):
            members = dict(source.undecided)
        return dict(zip(members, with_labels(members.values(), _names(members.values())), strict=True))

    def refine(self, source: Evidence) -> dict[int, Task]:
        members = {index: task for index, task in source.tasks.items() if task.kind == self.name}
        label_sets = {id(task.labels): task.labels for task in members.values()}
        too_many = {place for place, labels in label_sets.items() if len(", ".join(labels)) > LONGEST_LIST}
        members = {index: task for index, task in members.items() if id(task.labels) in too_many}
        uses = Counter(task.answer for task in members.values())
        labels = next((task.labels for task in members.values()), ())
        commonest = sorted(sorted(labels, key=lambda label: -uses[label])[:LABELS_SHOWN])
        shown = f"{len(labels)} labels, such as {', '.join(commonest)}"
        if members:
            source.notes.append(f"{len(labels)} labels are too many to list, so the model must learn them in training")
        return {index: replace(task, shared_schema=shown) for index, task in members.items()}

    def shared_schema(self, trained: str, found: str) -> str:
        return trained

    def instruction(self, *, large: bool, boxed_only: bool) -> str:
        return f"{_CHOOSE} Put it in \\boxed{{}}." if boxed_only else f"{_CHOOSE}\nCategory:"

    def user_instruction(self, given: str | None) -> str:
        if given is None:
            return _LABELS
        return given if "{labels}" in given or given in ("", QUESTION) else f"{_LABELS}\n{given}"

    def filled(self, instruction: str, task: Task) -> str:
        return instruction.replace("{labels}", task.shared_schema or _listed(task))

    def around(self, before: str, after: str, task: Task) -> tuple[str, str]:
        """Every task lists the labels in one order, so that a batch computes the list once."""
        anonymous = replace(task, question="")
        return self.filled(before, anonymous), self.filled(after, anonymous)

    def prompts(self, usual: str) -> list[Prompt]:
        listed_first = f"{_CHOOSE}\n\nText: {QUESTION}\nCategory:"
        alone = f"{_CHOOSE} Reply with the category alone."
        return [
            Prompt(listed_first),
            Prompt(listed_first, "The category is"),
            Prompt(leading(alone)),
            Prompt(alone),
            Prompt(opening="The category is"),
            Prompt(f"{_CHOOSE} {BOX.format('the category')}", style="reasoning"),
        ]

    def stated(self, task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
        label = named_label(task, rollout, answer_format).answer
        return None if label is None else Verbatim(label)

    def parts(self, task: Task, rollout: Rollout, correct: bool, answer_format: AnswerFormat) -> Parts:
        return {"labels": {task.answer or "": correct}}


def with_labels(tasks: Iterable[Task], names: Mapping[str, str]) -> list[Task]:
    """`names` holds each label by its key."""
    labels = tuple(names.values())
    return [replace(t, kind="label", labels=labels, answer=t.answer and names[label_key(t.answer)]) for t in tasks]


def _holds_labels(tasks: Collection[Task], columns: Collection[str]) -> bool:
    """Whether the answers repeat. Sums repeat too, so numbers count only as the classes of texts."""
    # A file of completions repeats each question, and its answer with it.
    pairs = {(task.question, label_key(task.answer)) for task in tasks if task.answer is not None}
    uses = Counter(answer for _, answer in pairs)
    answers = set(uses)
    if len(answers) < 2 or max(map(len, answers)) > LONGEST_LABEL:
        return False
    repeats = len({question for question, _ in pairs}) >= 2 * len(answers)
    of_classes = "classes" in columns
    if len(answers) > MANY_LABELS and (not of_classes or any(map(_DECIMAL.fullmatch, answers))):
        # The answers of a large quiz repeat too, as do scores, but many of them come only once.
        repeats &= 10 * sum(count == 1 for count in uses.values()) <= len(answers)
    of_texts = "problems" not in columns
    is_binary = answers == {"0", "1"}
    if of_classes or (is_binary and of_texts and "targets" in columns):
        if all(map(_NUMBER.fullmatch, answers)):
            return (of_texts or is_binary) and (repeats or len(answers) <= FEW_LABELS) and not _are_sums(tasks)
        are_names = of_texts and "texts" in columns and not any(map(_is_free, answers))
        if repeats or are_names or (of_texts and len(answers) <= FEW_LABELS):
            return of_texts or not any("\\" in answer or _NUMBER.fullmatch(answer) for answer in answers)
    # Lone letters are options that the question lists, or variables.
    words = sum(bool(_WORD.fullmatch(answer)) and (len(answer) > 1 or not answer.isascii()) for answer in answers)
    return repeats and 2 * words > len(answers) and not any(map(_NUMBER.fullmatch, answers))


def _is_free(answer: str) -> bool:
    """Whether an answer is a number, a formula or a sentence, more than the name of a class."""
    return not _WORD.fullmatch(answer) or answer.count(" ") > 4


def _are_sums(tasks: Collection[Task]) -> bool:
    return 3 * sum(len(_NUMERALS.findall(task.question)) > 1 for task in tasks) > 2 * len(tasks)


def label_key(label: str) -> str:
    """Case, spacing and a closing full stop or the like make no other label. The sign of "A+" or "C#" does."""
    plain = _plain(label)
    return plain.rstrip(CLOSING_MARKS) or plain


def _plain(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def _names(tasks: Collection[Task]) -> dict[str, str]:
    """Each label by its key, as it is most often spelled without a closing mark. The rows' order doesn't matter."""
    counts = Counter(task.answer for task in tasks if task.answer is not None)
    ranked = sorted(counts, key=lambda label: (_plain(label) == label_key(label), counts[label], label))
    chosen = {label_key(label): label for label in ranked}
    return {key: chosen[key] for key in sorted(chosen, key=lambda key: _natural_order(_plain(chosen[key])))}


def _natural_order(label: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), label) + label


def _listed(task: Task) -> str:
    """Each question has its own order. Models favour the first label, and training would fix on it."""
    labels = random.Random(derive_seed(task.question)).sample(task.labels, len(task.labels))
    return ("; " if any("," in label for label in labels) else ", ").join(labels)


def named_label(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> Extraction:
    """The one label that a completion commits to, spelt as the data set spells it."""
    labels = task.labels or tuple(filter(None, (task.answer, *task.other_answers)))
    text, cut_off = outside_thinking(rollout.text), rollout.finish == "length"
    if answer_format == "any" and not cut_off and text.strip() in labels:  # A label may look like markup itself.
        return Extraction(text.strip())
    found = None
    explicit = explicit_text(text, answer_format, cut_off=cut_off)
    if not explicit and answer_format == "any" and not cut_off and len(headed := _HEADED.findall(text)) == 1:
        explicit = headed[0] if text.rstrip().endswith(headed[0].rstrip()) else None
    if explicit:
        second_thought = _SECOND_THOUGHT.match(text.rpartition(explicit)[2])
        found = _chosen(f"{explicit} {second_thought[0]}" if second_thought else explicit, labels, task.question)
    # "The answer is clear" may lead up to a label, but a box or tags hold all that was meant.
    if found is None and answer_format == "any" and not (cut_off or last_box(text) or tagged_answer(text)):
        found = _chosen(text, labels, task.question)
    return found or Extraction(None, "cut off before an answer" if cut_off else "names no label")


def _chosen(text: str, labels: tuple[str, ...], question: str) -> Extraction | None:
    if text.strip() in labels:
        return Extraction(text.strip())
    mentions = list(_own_mentions(text, labels, question))
    if not mentions:
        return None
    affirmed = [(label, match) for label, match in mentions if not _is_denied(match)]
    if not affirmed:
        return Extraction(None, "the label is denied")
    named = {label for label, _ in affirmed}
    if len(named) > 1 and not _is_list([match for _, match in affirmed]):
        # An explanation may speak of other labels, once one has been given by itself.
        named = {label for label, match in affirmed if _stands_alone(match)}
    return Extraction(named.pop()) if len(named) == 1 else Extraction(None, "several labels are named")


def affirmed_labels(text: str, labels: tuple[str, ...], question: str) -> set[str]:
    """All that a text names and doesn't deny, or none if it offers any as a mere guess."""
    affirmed = [(label, match) for label, match in _own_mentions(text, labels, question) if not _is_denied(match)]
    gaps = (first.string[first.end() : second.start()] for (_, first), (_, second) in pairwise(affirmed))
    return set() if any(map(_HEDGE.search, gaps)) else {label for label, _ in affirmed}


def _own_mentions(text: str, labels: tuple[str, ...], question: str) -> Iterator[tuple[str, re.Match[str]]]:
    """The labels in a text, without those in sentences that are copied from the question."""
    if len(text) > MAX_CHARACTERS:
        text = f"{text[: MAX_CHARACTERS // 2]}\n{text[-MAX_CHARACTERS // 2 :]}"
    text = _MARKUP.sub("", ascii_signs(text))
    if all(map(str.isdecimal, labels)):  # "4 out of 5" names one rating.
        text = _SCALE.sub(lambda scale: "" if int(scale[1][:9]) >= max(map(int, labels)) else scale[0], text)
    pattern, ordered = _finder(labels)
    asked = _words(ascii_signs(question))
    copied = [
        range(*sentence.span())
        for sentence in _SENTENCE.finditer(text)
        if _words(sentence[0]) in asked and not pattern.fullmatch(sentence[0].strip(" '()"))
    ]
    if _words(text) != asked:
        for match in pattern.finditer(text):
            if match.lastindex and not any(match.start() in span and match.end() - 1 in span for span in copied):
                yield ordered[match.lastindex - 1], match


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


@lru_cache(maxsize=64)
def _finder(labels: tuple[str, ...]) -> tuple[re.Pattern[str], list[str]]:
    """A pattern with a group for each label. The longest comes first, so that "not spam" is never "spam"."""
    keys = {label_key(label) for label in labels}
    synonyms = next((words for words in _TRUTH_WORDS if words.keys() == keys), {})
    spelt = [(_unmarked(label), label) for label in labels]
    spelt += [(synonyms[label_key(label)], label) for label in labels if synonyms]
    spelt.sort(key=lambda pair: (pair[0][:1].casefold(), -len(pair[0])))
    # Among hundreds of labels, a look at the first letter rules out most at once.
    branches = []
    for _, alike in groupby((text for text, _ in spelt), key=lambda text: text[:1].casefold()):
        texts = list(alike)
        branches.append(f"(?={re.escape(texts[0][:1])})(?:{'|'.join(f'{_spellings(text)}()' for text in texts)})")
    groups, ordered = "|".join(branches), [label for _, label in spelt]
    return re.compile(rf"{_EDGE}(?<!\d[.,])(?!(?<=-)\d)(?:{groups}){_EDGE}(?![.,]\d|[+#])", re.IGNORECASE), ordered


def _unmarked(label: str) -> str:
    plain = _MARKUP.sub("", ascii_signs(label)).strip() or label
    return plain.rstrip(CLOSING_MARKS) or plain


def _spellings(label: str) -> str:
    words = _SEPARATOR.split(label)
    spellings = re.sub(r"(?:\\ )?(/|\\&)(?:\\ )?", r" ?\1 ?", r"[\s_-]+".join(map(re.escape, words)))
    # In "a guess", "no idea" and "是错误的", these are no labels.
    if label in ("是", "有"):
        return rf"{spellings}(?!(?!的)[{UNSPACED}])"
    return rf"{spellings}(?! (?!{_AFTER_EVERYDAY_WORD})\w)" if label.casefold() in _EVERYDAY_WORDS else spellings


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - CONTEXT) : match.start()]


def _is_denied(match: re.Match[str]) -> bool:
    return bool(_DENIED_NEXT.search(_before(match)) or _RETRACTED.match(match.string, match.end()))


def _stands_alone(match: re.Match[str]) -> bool:
    return bool(_CLAUSE_START.search(_before(match)) and _CLAUSE_END.match(match.string, match.end()))


def _is_list(matches: list[re.Match[str]]) -> bool:
    """Whether any label follows another directly, or is offered as a second thought."""
    for first, second in pairwise(matches):
        between = first.string[first.end() : second.start()]
        adjacent = not re.search(r"[^\W\d]", between.replace(" and ", ""))
        if first.lastindex != second.lastindex and (adjacent or _HEDGE.search(between[-CONTEXT:])):
            return True
    return False
