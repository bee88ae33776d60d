"""What the synthesizer is asked, and how a question is read from its reply."""

import re
from dataclasses import dataclass

from stepwell.core import InputError, Message, Task
from stepwell.core.thinking import outside_thinking
from stepwell.grading.extraction import extract_answer
from stepwell.methods.synthesis.settings import SynthesisPromptSettings

PLACEHOLDER = "{question}"

_GUIDED = (
    "Write one new question that is solved in the same way as the one below, but with another setting and other "
    "numbers. It must have a single short answer. Put it between <question> and </question>.{box}\n\n{question}"
)
_UNGUIDED = "Write one new math question with a single short answer. Put it between <question> and </question>.{box}"
_BOX = " Then give its answer in \\boxed{}."
# Small models follow turns of a conversation far better than a description of the format.
_EXAMPLES = (
    ("A shelf holds 14 jars, and 6 are sold. How many remain?", "Of 25 birds, 9 fly off. How many stay?", "16"),
    ("What is 7 * 12?", "A van carries 5 crates of 11 melons. How many melons is that?", "55"),
)
_QUESTION = re.compile(r"<question>((?:(?!</?question>).)*)</question>", re.DOTALL)


@dataclass(frozen=True)
class SynthesisPrompt:
    template: str
    examples: tuple[tuple[str, str], ...]
    needs_box: bool

    @classmethod
    def of(cls, settings: SynthesisPromptSettings, *, guided: bool) -> "SynthesisPrompt":
        own, shown, box = settings.synthesizer_prompt, settings.synthesizer_examples, settings.synthesizer_box
        if own is not None and (PLACEHOLDER in own) != guided:
            raise InputError(
                f"--synthesizer-prompt needs {PLACEHOLDER} where the target goes."
                if guided
                else f"rzero sees no target, so take {PLACEHOLDER} out of --synthesizer-prompt."
            )
        examples = tuple(zip(shown[::2], shown[1::2], strict=True))
        if own is not None:
            return cls(own, examples, box)
        examples = examples or tuple(
            (parent, f"<question>{variant}</question>" + (f"\n\\boxed{{{answer}}}" if box else ""))
            for parent, variant, answer in _EXAMPLES
        )
        return cls((_GUIDED if guided else _UNGUIDED).replace("{box}", _BOX if box else ""), examples, box)

    def task(self, parent: Task | None) -> Task:
        turns: list[Message] = []
        for question, reply in self.examples:
            turns += [self._request(question), {"role": "assistant", "content": reply}]
        turns.append(self._request(parent.question if parent else ""))
        return Task(id=parent.id if parent else "", question=turns[-1]["content"], messages=tuple(turns))

    def _request(self, question: str) -> Message:
        return {"role": "user", "content": self.template.replace(PLACEHOLDER, question)}

    def question_in(self, reply: str) -> str | None:
        """The last question block, if the reply is valid."""
        question = ["", *_QUESTION.findall(outside_thinking(reply))][-1].strip()
        boxed = not self.needs_box or extract_answer(reply, "boxed").answer
        return question if question and boxed else None
