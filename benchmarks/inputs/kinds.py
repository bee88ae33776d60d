"""Writes two plain files whose answers aren't math: support messages to classify, and orders to turn into JSON.

    python benchmarks/inputs/kinds.py DIR [--rows 1000] [--seed 0]
    stepwell train --model HuggingFaceTB/SmolLM2-135M-Instruct --method goldilocks --data FILE --holdout 200 --out RUN

FILE is DIR/support.csv or DIR/orders.jsonl.
No question repeats, but held-out rows are made from the same sentence patterns as the rest.
"""

import argparse
import csv
import json
import random
from collections.abc import Callable
from pathlib import Path

WORDS = {
    "name": ["Ana", "Ben", "Chloe", "Dev", "Elif", "Farid", "Grace", "Hugo", "Ines", "Jon", "Kofi", "Lena", "Mei"],
    "item": ["lamp", "kettle", "chair", "jacket", "backpack", "monitor", "blanket", "helmet", "mirror", "toaster"],
    "city": ["Oslo", "Lima", "Porto", "Cairo", "Denver", "Osaka", "Leeds", "Turin", "Quito", "Perth", "Accra"],
    "day": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
    "screen": ["search page", "basket", "photo gallery", "home screen", "review form", "wish list"],
    "count": list(range(2, 20)),
}
GREETINGS = ["", "", "Hello. ", "Hi, this is {name}. ", "Good morning. ", "Sorry to bother you. "]
CLOSINGS = ["", "", " Please help.", " Thanks, {name}.", " Can you look into it?", " What should I do?"]
COMPLAINTS = {
    "billing": [
        "I was charged twice for the {item}.",
        "My invoice is {count} dollars higher than the price on the site.",
        "You took money from my card on {day} and I don't know why.",
        "I need a receipt for the {item} that I paid for.",
        "The discount was never taken off my bill.",
        "There is a fee of {count} dollars on my statement.",
    ],
    "shipping": [
        "My {item} still hasn't arrived.",
        "The parcel has been stuck in {city} for {count} days.",
        "The courier left my {item} at the wrong house.",
        "Can you deliver on {day} instead?",
        "The tracking number for my {item} shows no movement.",
        "How long does a package take to reach {city}?",
    ],
    "bug report": [
        "The app crashes when I open the {screen}.",
        "The {screen} has been blank since the update on {day}.",
        "I get error {count} on the {screen}.",
        "The buttons on the {screen} do nothing.",
        "The site freezes when I zoom in on the {item}.",
        "The text on the {screen} overlaps and flickers.",
    ],
    "account": [
        "I forgot my password.",
        "I want to change the email address on my profile.",
        "I have been locked out since {day}.",
        "Please delete my profile and all my data.",
        "How do I change my username to {name}{count}?",
        "Someone in {city} signed in as me.",
    ],
}
ORDERS = [
    "{name} ordered {count} {item}s for the office in {city}.",
    "Please send {count} {item}s to {name} in {city}.",
    "On {day}, {name} from {city} bought {count} {item}s.",
    "Our shop in {city} sold {count} {item}s to {name}.",
    "{count} {item}s are on their way to {city}, where {name} will collect them.",
    "{name} lives in {city} and wants {count} {item}s by {day}.",
]


def support_message(rng: random.Random) -> tuple[str, object]:
    label = rng.choice(list(COMPLAINTS))
    pattern = rng.choice(GREETINGS) + rng.choice(COMPLAINTS[label]) + rng.choice(CLOSINGS)
    return pattern.format(**{slot: rng.choice(words) for slot, words in WORDS.items()}), label


def order(rng: random.Random) -> tuple[str, object]:
    chosen = {slot: rng.choice(words) for slot, words in WORDS.items()}
    question = f"Extract the name, city and quantity: {rng.choice(ORDERS).format(**chosen)}"
    return question, {"name": chosen["name"], "city": chosen["city"], "quantity": chosen["count"]}


def distinct(make: Callable[[random.Random], tuple[str, object]], count: int, seed: int) -> dict[str, object]:
    rng, rows = random.Random(seed), {}
    while len(rows) < count:
        rows.setdefault(*make(rng))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    with (args.folder / "support.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *distinct(support_message, args.rows, args.seed).items()])
    orders = distinct(order, args.rows, args.seed).items()
    lines = (json.dumps({"question": question, "answer": answer}) + "\n" for question, answer in orders)
    (args.folder / "orders.jsonl").write_text("".join(lines))
