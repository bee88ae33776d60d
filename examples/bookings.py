"""Prints the demo's data as JSONL: requests to a restaurant, each with the record that a booking system needs."""

import json
import random

NAMES = ["Okafor", "Lindqvist", "Tanaka", "Moreau", "Singh", "Kowalski", "Reyes", "Haddad", "Novak", "Brennan", "Zhou"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
PARTIES = {"two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "7": 7, "8": 8, "10": 10, "12": 12}
REQUESTS = [
    "Could I get a table for {party} on {day}? The name is {name}.",
    "{name} here. We'll be {party} on {day}, if you have room.",
    "Please book {day} for {party} people, under {name}.",
    "Hi, it's {name}. We can't make {other} after all, so is {day} free for {party}?",
    "Party of {party} for {name}. {day} suits us, and {other} doesn't.",
    "My colleague {colleague} told me about you. I'm {name}, and I need {party} seats on {day}.",
]

rng = random.Random(0)
for _ in range(600):
    (name, colleague), (day, other) = rng.sample(NAMES, 2), rng.sample(DAYS, 2)
    party = rng.choice(list(PARTIES))
    text = rng.choice(REQUESTS).format(name=name, colleague=colleague, day=day, other=other, party=party)
    print(json.dumps({"text": text, "output": {"name": name, "day": day, "guests": PARTIES[party]}}))
