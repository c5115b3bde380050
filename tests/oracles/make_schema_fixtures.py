"""Writes the jsonschema package's verdicts on seeded values, for seeded schemas.

Run it with the Python of `make test`, which has that package.
"""

import json
import random
from pathlib import Path

from jsonschema import Draft7Validator, Draft202012Validator

FILE = Path(__file__).parents[1] / "fixtures" / "scores" / "schemas.json"
NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, 0, 1, 1.0, 2.5, -3, 6, "", "a", "ab", "天气", "b\nab"]
TYPES = ["array", "boolean", "integer", "null", "number", "object", "string"]
rng = random.Random(0)


def value(depth=2):
    kind = rng.randrange(3) if depth else 0
    if kind == 1:
        return [value(depth - 1) for _ in range(rng.randrange(4))]
    if kind == 2:
        return {name: value(depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}
    return rng.choice(SCALARS)


def keywords(depth, is_old):
    def inner():
        return schema(depth - 1, is_old)

    def some():
        return [inner(), inner()]

    size, names = rng.randrange(3), rng.sample(NAMES, rng.randrange(1, 3))
    yield {"type": rng.choice([rng.choice(TYPES), rng.sample(TYPES, 3)])}
    yield {"enum": [rng.choice(["a", 6, None, {"b": 6, "a": "a"}]), 2.5]}
    yield {"const": rng.choice(SCALARS)}
    yield {rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]): size}
    yield {rng.choice(["min", "max"]) + rng.choice(["Length", "Items", "Properties"]): size}
    yield {"multipleOf": rng.choice([0.5, 2, 3])}
    yield {"pattern": rng.choice(["^a", "b$", "^$", "^..$"])}
    yield {"required": names}
    yield {"dependencies" if is_old else "dependentRequired": {"a": names}}
    if depth == 0:
        return
    yield {rng.choice(["allOf", "anyOf", "oneOf"]): some()}
    yield {rng.choice(["not", "items", "contains", "propertyNames"]): inner()}
    yield {"if": inner(), "then": inner(), "else": inner()}
    yield {"properties": {name: inner() for name in names}, "additionalProperties": inner()}
    yield {"patternProperties": {"^a": inner()}, "additionalProperties": False}
    yield {"dependencies" if is_old else "dependentSchemas": {"b": inner()}}
    yield {"items": {"$ref": "#"}}
    if is_old:
        yield {"items": some(), "additionalItems": inner()}
    else:
        yield {"prefixItems": some()}
        yield {"contains": inner(), rng.choice(["minContains", "maxContains"]): size}


def schema(depth, is_old):
    if rng.random() < 0.05:
        return rng.random() < 0.5
    chosen = rng.sample(list(keywords(depth, is_old)), rng.randrange(1, 3))
    return {key: member for each in chosen for key, member in each.items()}


if __name__ == "__main__":
    values = SCALARS + [value() for _ in range(50)] + [{"a": "a", "b": 6}]
    cases = []
    while len(cases) < 150:
        is_old = len(cases) % 3 == 0
        root = schema(2, is_old)
        validator = (Draft7Validator if is_old else Draft202012Validator)(root)
        verdicts = "".join(str(int(validator.is_valid(each))) for each in values)
        if len(set(verdicts)) == 2:
            cases.append(json.dumps({"schema": root, "verdicts": verdicts}))
    FILE.write_text(f'{{"values": {json.dumps(values)}, "cases": [\n' + ",\n".join(cases) + "]}\n")
