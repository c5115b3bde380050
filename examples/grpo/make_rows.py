"""Writes train.jsonl and eval.jsonl beside itself: questions about one sentence, from a pattern.

No name, city or thing of the evaluation's rows is among the training rows.
"""

import json
import random
from pathlib import Path

NAMES = """Maria Omar Chen Priya Lars Amina Diego Yuki Sofia Ivan Grace Tariq Elena Kofi Hana Pablo
    Nora Felix Leila Marco Ruth Sven Anna Hugo"""
CITIES = """Lisbon Cairo Oslo Lima Seoul Dublin Nairobi Prague Quito Hanoi Toronto Madrid Vienna
    Sydney Athens Berlin Boston Delhi Geneva Havana Milan Osaka Paris Warsaw"""
THINGS = """apples books lamps chairs tickets candles maps hats pens plates stamps towels clocks
    shirts bottles baskets lemons ropes spoons blankets kites mugs brushes coins"""
DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
SENTENCES = [
    "On {day}, {name} bought {count} {things} in {city}.",
    "{name} was in {city} on {day} and bought {count} {things}.",
    "In {city}, {count} {things} were bought by {name} on {day}.",
]
QUESTIONS = dict(
    name="Who bought them?",
    city="In which city?",
    things="What was bought?",
    day="On which day?",
    count="How many were bought?",
)


def row(draw: random.Random, part: slice) -> dict[str, str]:
    lists = dict(name=NAMES, city=CITIES, things=THINGS)
    facts = {key: draw.choice(words.split()[part]) for key, words in lists.items()}
    facts |= dict(day=draw.choice(DAYS.split()), count=str(draw.randint(2, 99)))
    asked = draw.choice(list(QUESTIONS))
    sentence = draw.choice(SENTENCES).format(**facts)
    return dict(prompt=f"{sentence} {QUESTIONS[asked]} Answer in one word.", answer=facts[asked])


def main() -> None:
    draw = random.Random(0)
    for name, count, part in (("train", 400, slice(16)), ("eval", 100, slice(16, None))):
        lines = (json.dumps(row(draw, part)) + "\n" for _ in range(count))
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
