"""New values like the examples. What all the examples have in common is taken for a rule, and kept."""

import random
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from stepwell.methods.tarot.tiering.cases import leaves

MAX_LENGTH = 60
LARGEST_VARIED = 1e300
SMALL_NUMBER = 6
"""Numbers up to this are ordinary, however small the examples' are."""
CHARACTER_CLASSES = (string.ascii_lowercase, string.ascii_uppercase, string.digits)


@dataclass(frozen=True)
class Aim:
    growth: float = 1.0
    """The size to aim for, against the examples'."""
    boundary: bool = False


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= LARGEST_VARIED


def is_sized(value: Any) -> bool:
    return isinstance(value, str | list | tuple | set | dict)


def is_record(examples: Sequence[Any]) -> bool:
    """Whether each position has a meaning of its own, as in ("Ada", 36)."""
    first = examples[0]
    if not isinstance(first, list | tuple) or any(len(other) != len(first) for other in examples):
        return False
    mixed = len({float if is_number(item) else type(item) for item in first}) > 1
    return (mixed and len(first) < 5) or (len(examples) > 3 and (mixed or len(first) < 4))


def _alike(value: Any, examples: Sequence[Any]) -> list[Any]:
    return [other for other in examples if type(other) is type(value)]


def _is_sorted(items: Sequence[Any]) -> bool:
    try:
        return list(items) == sorted(items)
    except TypeError:
        return False


class Mutator:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng

    def vary(self, value: Any, examples: Sequence[Any], aim: Aim, length: int | None = None) -> Any:
        """A value of the same type. `examples` are all those seen in its place, itself included."""
        examples = _alike(value, examples) or [value]
        if isinstance(value, bool):
            return self.rng.choice(examples)
        if is_number(value):
            return self._number(value, list(filter(is_number, examples)), aim)
        if isinstance(value, str):
            return self._text(value, examples, aim, length)
        if isinstance(value, dict):
            keys = self._items(list(value), [list(other) for other in examples], aim, length)
            entries = self._items(list(value.values()), [list(o.values()) for o in examples], Aim(), len(keys))
            return dict(zip(keys, entries, strict=False))
        if isinstance(value, set):
            return set(self._items(sorted(value, key=repr), [sorted(o, key=repr) for o in examples], aim, length))
        if isinstance(value, list | tuple):
            if length is None and is_record(examples):
                return type(value)(self.vary(v, [o[i] for o in examples], aim) for i, v in enumerate(value))
            return type(value)(self._items(list(value), examples, aim, length))
        return value

    def length(self, value: Any, examples: Sequence[Any], aim: Aim) -> int:
        if aim.boundary:
            return self.rng.choice([0, 1, 1, 1, 2, len(value)])
        longest = max(map(len, examples))
        if aim.growth > 1:
            return max(longest, min(MAX_LENGTH, round(longest * aim.growth) + 1))
        return self.rng.choice([len(value), self.rng.randint(min(2, longest), longest)])

    def _number(self, value: Any, examples: Sequence[Any], aim: Aim) -> Any:
        rng, low, high = self.rng, min(examples), max(examples)
        if aim.boundary:
            # Negative numbers often break a rule that goes unsaid, so they need a precedent.
            return type(value)(rng.choice([0, 1, 1, 2] + [-1] * (low < 0)))
        if len(examples) > 5 and set(examples) <= {0, 1}:
            return rng.choice(examples)
        if aim.growth > 1:
            new = (
                max(abs(low), abs(high), SMALL_NUMBER) * aim.growth * rng.uniform(0.9, 1.1) * (-1 if value < 0 else 1)
                + 1
            )
        else:
            new = rng.choice([value + rng.choice([-2, -1, 1, 2]), rng.uniform(min(low, 2), max(high, SMALL_NUMBER))])
            new = max(new, min(low, 1))
        return round(new, 2) if isinstance(value, float) else round(new)

    def _text(self, value: str, examples: Sequence[str], aim: Aim, length: int | None) -> str:
        rng = self.rng
        if " " in value.strip() and length is None and rng.random() < 0.7:
            words = [word for other in examples for word in other.split()]
            count = self.length(value.split(), [other.split() for other in examples], aim)
            return " ".join(self._resized(value.split(), words, count))
        seen = [character for other in examples for character in other] or ["a"]
        count = self.length(value, examples, aim) if length is None else length
        if aim.boundary and rng.random() < 0.4:
            return rng.choice(seen) * count
        characters = self._resized(list(value), seen, count)
        # A handful of distinct characters, as in binary digits or brackets, is probably all that is allowed.
        if characters and len(set(seen)) > 5 and rng.random() < 0.5:
            place = rng.randrange(len(characters))
            own = next((members for members in CHARACTER_CLASSES if characters[place] in members), characters[place])
            characters[place] = rng.choice(own)
        if all(len(other) > 1 for other in examples) and any(o == o[::-1] for o in examples) and rng.random() < 0.4:
            characters[len(characters) // 2 :] = characters[: (len(characters) + 1) // 2][::-1]
        return "".join(characters)

    def _resized(self, items: list[Any], pool: Sequence[Any], count: int) -> list[Any]:
        rng = self.rng
        while len(items) > count:
            items.pop(rng.randrange(len(items)))
        while pool and len(items) < count:
            items.insert(rng.choice([len(items), rng.randint(0, len(items))]), rng.choice(pool))
        if items and rng.random() < 0.6:
            items[rng.randrange(len(items))] = rng.choice(pool)
        return items

    def _items(self, items: list[Any], examples: Sequence[Any], aim: Aim, length: int | None) -> list[Any]:
        rng, pool = self.rng, [item for other in examples for item in other]
        count = self.length(items, examples, aim) if length is None else length
        own = list(items) or pool
        items = self._resized(items, own, count)
        rows = bool(own) and all(isinstance(item, list | tuple | str) for item in pool)
        rectangular = rows and all(len({len(row) for row in other}) <= 1 for other in examples)
        square = rectangular and all(len(row) == len(other) for other in examples for row in other)
        width = count if square else len(own[0]) if rectangular and not is_record(_alike(own[0], pool)) else None
        inner = replace(aim, growth=1, boundary=aim.boundary and not rows and rng.random() < 0.3)
        chance = 1 if square or inner.boundary else rng.choice([0.1, 0.5, 1])
        items = [self.vary(item, pool, inner, width) if rng.random() < chance else item for item in items]
        if aim.boundary and items and rng.random() < 0.4:
            items = [items[0]] * len(items)
        ordered = sum(map(len, examples)) > 2 * len(examples) and all(map(_is_sorted, examples))
        return sorted(items) if ordered and all(map(is_number, leaves(items))) and not rows else items


def vary_together(mutator: Mutator, example: Sequence[Any], examples: Sequence[Sequence[Any]], aim: Aim) -> list[Any]:
    """Varies some of an example's arguments. Lengths that always agree, with each other or a number, still do."""
    rng, places = mutator.rng, range(len(example))
    columns = [[other[place] for other in examples] for place in places]
    sized = [place for place in places if all(map(is_sized, columns[place]))]
    lengths = {place: [len(value) for value in columns[place]] for place in sized}
    counted = {place: other for place in places for other in reversed(sized) if columns[place] == lengths[other]}
    free = [place for place in places if place not in counted]
    # With a sequence beside them, numbers are often places in it, so it is the sequence that grows.
    main = rng.choice(sized if sized and (not aim.boundary or rng.random() < 0.7) else free)
    values, partners = list(example), [place for place in sized if lengths[place] == lengths.get(main)]
    length = mutator.length(example[main], columns[main], aim) if len(partners) > 1 else None
    for place in free:
        if place == main or place in partners:
            values[place] = mutator.vary(example[place], columns[place], aim, length)
        elif rng.random() < 0.5:
            linked = place in sized and list(lengths.values()).count(lengths[place]) > 1
            alone = aim if not sized and rng.random() < 0.5 else Aim()
            values[place] = mutator.vary(example[place], columns[place], alone, len(example[place]) if linked else None)
    return [len(values[counted[place]]) if place in counted else values[place] for place in places]
