"""Tools, environments and scripted players for the tests of episodes."""

import json
import random
import re

PRICES = {"kite": 7, "lamp": 30, "mug": 4, "vase": 11, "drum": 19}
ROWS = [{"question": f"Price of {item}?", "answer": price} for item, price in PRICES.items()]


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def results(prompt):
    return re.findall(r"<tool_response>\n(.*?)\n</tool_response>", prompt, re.DOTALL)


def shopper(prompt):
    """Looks the item up, and repeats what it is told."""
    told = results(prompt)
    return f"It is {told[-1]}" if told else call("look_up", item=re.findall(r"Price of (\w+)", prompt)[-1])


def look_up(item: str) -> int:
    """A price.

    Args:
        item: Its name.
    """
    return PRICES[item]


class Safe:
    """In TRL's shape."""

    def reset(self, code, **_):
        self.code, self.is_open = code, False
        return " It has a dial."

    def dial(self, number: int) -> str:
        """Dials.

        Args:
            number: A guess.
        """
        self.is_open = number == self.code
        return "open" if self.is_open else "shut"

    def get_reward(self):
        return float(self.is_open)


class Digits:
    """With Gymnasium's methods. It pays for a digit that a tutored model writes a quarter of the time."""

    def reset(self, seed=None):
        self.secret, self.turns = random.choice("1234"), 0
        return f"{seed % 30}+1?", {}

    def step(self, action):
        self.turns += 1
        return f"{self.turns}+2?", float(action == self.secret), action == self.secret, self.turns == 3, {}
