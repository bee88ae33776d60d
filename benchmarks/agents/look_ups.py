"""A job that needs its tool: prices can't be known without looking them up."""

import random
import zlib

COLOURS = "red blue green black white yellow brown grey pink orange purple silver".split()  # noqa: SIM905
THINGS = "lamp kite chair clock brush spoon scarf glove vase drum rope flag bowl comb bell mug".split()  # noqa: SIM905
ITEMS = [f"{colour} {thing}" for colour in COLOURS for thing in THINGS]


def look_up(item: str) -> int:
    """Returns the price of one item in dollars.

    Args:
        item: The item's name.
    """
    name = item.lower().strip().removeprefix("the ")
    if name not in ITEMS:
        raise ValueError(f"there is no item {item!r}")
    return 2 + zlib.crc32(name.encode()) % 48


def rows(split: str, count: int, share_of_pairs: float) -> list[dict[str, str | int]]:
    """Each split has items of its own, so no price can be remembered."""
    rng = random.Random(split)
    parts = {"train": range(4), "dev": [4], "test": [5]}[split]
    items = [item for item in ITEMS if zlib.crc32(item[::-1].encode()) % 6 in parts]
    found = {}
    while len(found) < count:
        dear, cheap = sorted(rng.sample(items, 2), key=look_up, reverse=True)
        first, second = rng.sample([dear, cheap], 2)
        singles = ("What does the {} cost?", "How much is the {}?", "What is the price of the {}?")
        pairs = (
            (f"What do the {first} and the {second} cost together?", look_up(dear) + look_up(cheap)),
            (f"I buy the {first} and the {second}. How much do I pay?", look_up(dear) + look_up(cheap)),
            (f"How much more does the {dear} cost than the {cheap}?", look_up(dear) - look_up(cheap)),
        )
        single = rng.choice(singles).format(first), look_up(first)
        question, answer = rng.choice(pairs) if rng.random() < share_of_pairs else single
        found[question] = answer
    return [{"question": question, "answer": answer} for question, answer in found.items()]
