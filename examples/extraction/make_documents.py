"""Prints made-up harbour notes, labelled as doccano exports them.

The held-out notes have other ships, ports and sentences than the training ones.
"""

import json
import random
import string
import sys

SHIPS = """Aurora Borealis,Kestrel,Northern Light,Sea Otter,Blue Heron,Meridian,Golden Hind,
Albatross,Silver Wake,Petrel,Morning Star,Halcyon,Iron Gull,Windward,Coral Queen,Narwhal,
Red Lantern,Osprey,Grey Dolphin,Zephyr,Polar Dawn,Marlin,Amber Tide,Sandpiper"""
PORTS = """Rotterdam,Santos,Busan,Hamburg,Cape Town,Valparaiso,Antwerp,Mombasa,Osaka,
Halifax,Piraeus,Durban,Gdansk,Port Said,Lisbon,Auckland,Bergen,Colombo,New Orleans,Genoa,
Tallinn,Hong Kong,Dakar,Cork"""
SENTENCES = [
    "The {ship} left {port} for {destination} on Monday.",
    "Bound for {destination}, the {ship} passed {port} at dawn.",
    "Fog kept the {ship} in {port} all night.",
    "The {ship} is due in {destination} next week.",
    "Cranes in {port} stood idle because of the wind.",
    "After repairs in {port}, the {ship} will sail to {destination}.",
    "Agents in {destination} expect the {ship} by Friday.",
    "The crew of the {ship} was paid yesterday.",
    "The {ship} sailed from {port} and is heading for {destination}.",
    "A strike closed the docks in {port}.",
    "The {ship} has set a course for {destination}.",
    "Storms held the {ship} at {port} for two days.",
]


def share(items: list[str], is_held_out: bool) -> list[str]:
    cut = len(items) * 2 // 3
    return [item.strip() for item in (items[cut:] if is_held_out else items[:cut])]


def document(chance: random.Random, is_held_out: bool) -> dict[str, object]:
    ships = chance.sample(share(SHIPS.split(","), is_held_out), 2)
    ports = chance.sample(share(PORTS.split(","), is_held_out), 4)
    text, relations = "", []
    entities: list[dict[str, object]] = []
    for sentence in chance.sample(share(SENTENCES, is_held_out), 2):
        ids = {}
        for words, field, _, _ in string.Formatter().parse(sentence + " "):
            text += words
            if field:
                start, ids[field] = len(text), len(entities)
                text += (ships if field == "ship" else ports).pop()
                span = dict(start_offset=start, end_offset=len(text))
                label = "ship" if field == "ship" else "port"
                entities.append(dict(id=ids[field], label=label, **span))
        if "destination" in ids:
            relations.append(
                dict(from_id=ids["ship"], to_id=ids["destination"], type="destination")
            )
    return dict(text=text.strip(), entities=entities, relations=relations)


def main() -> None:
    is_held_out = sys.argv[1] == "held-out"
    chance = random.Random(0)
    for _ in range(24 if is_held_out else 48):
        print(json.dumps(document(chance, is_held_out)))


if __name__ == "__main__":
    main()
