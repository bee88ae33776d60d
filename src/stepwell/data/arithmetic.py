"""`builtin:arithmetic`: distinct questions that range from trivial to out of reach for a small model."""

import random
from collections.abc import Callable, Iterator

from stepwell.core import InputError, derive_seed

SPLITS = {"train": 2000, "test": 200}
MAX_SIZE = 1_000_000
NAMES = ("Ada", "Ben", "Chen", "Dara", "Eli", "Farah", "Gus", "Hana")
THINGS = ("marbles", "stamps", "pencils", "shells", "coins", "cards")

Problem = tuple[str, int]


def _number(rng: random.Random, digits: int) -> int:
    return rng.randrange(max(2, 10 ** (digits - 1)), 10**digits)


def _sum(rng: random.Random) -> Problem:
    a, b = (_number(rng, digits) for digits in rng.choice([(1, 1), (2, 1), (2, 2), (3, 3), (4, 4)]))
    return f"What is {a} + {b}?", a + b


def _difference(rng: random.Random) -> Problem:
    b, a = sorted(_number(rng, digits) for digits in rng.choice([(1, 1), (2, 1), (2, 2), (3, 3), (4, 4)]))
    return f"What is {a} - {b}?", a - b


def _product(rng: random.Random) -> Problem:
    a, b = (_number(rng, digits) for digits in rng.choice([(1, 1), (2, 1), (2, 2), (3, 2)]))
    return f"What is {a} * {b}?", a * b


def _story(rng: random.Random) -> Problem:
    name, things = rng.choice(NAMES), rng.choice(THINGS)
    b, a = sorted((_number(rng, 1), _number(rng, rng.choice([1, 2]))))
    return rng.choice(
        [
            (f"{name} has {a} {things} and finds {b} more. How many {things} does {name} have now?", a + b),
            (f"{name} has {a} {things} and loses {b}. How many {things} are left?", a - b),
            (f"{name} has {b} bags with {a} {things} in each. How many {things} is that in all?", a * b),
        ]
    )


FAMILIES: tuple[Callable[[random.Random], Problem], ...] = (_sum, _difference, _product, _story)


def arithmetic_rows(split: str, size: int | None = None, seed: int = 0) -> Iterator[dict[str, str]]:
    if split not in SPLITS:
        raise InputError(f"builtin:arithmetic has no split {split!r}. Use train or test.")
    size = SPLITS[split] if size is None else size
    if not 1 <= size <= MAX_SIZE:
        raise InputError(f"builtin:arithmetic makes 1 to {MAX_SIZE:,} questions, not {size}.")
    rng = random.Random(derive_seed("arithmetic", split, seed))
    seen: set[str] = set()
    while len(seen) < size:
        question, answer = rng.choice(FAMILIES)(rng)
        # The question decides its split, so the two never overlap, whatever their seeds and sizes.
        if question not in seen and (derive_seed(question) % 5 == 0) == (split == "test"):
            seen.add(question)
            yield {"question": question, "answer": str(answer)}
