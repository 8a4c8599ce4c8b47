"""Ways to damage bytes and JSON."""

import json
import math
import struct

WHOLE_NUMBERS = [0, 1, 2, 3, 7, 8, 127, 128, 255, 256, 4096, 2**15, 2**16 - 1, 2**24, 2**31, 2**63]
_FRACTIONS = [0.5, 1e-7, 1e-30, 1e-44, 5e-324, 1e9, 1e19, 3e38, 1e39, 1e308, math.inf, math.nan]
_TEXTS = [
    "",
    " ",
    "1",
    "nan",
    "1e999",
    "../a",
    "a\nb",
    "\0",
    "\ud800",
    "梨",
    "_unknown",
    "x" * 70_000,
]
_OTHERS = [None, True, [], {}, [[]], [0], {"size": "a"}, 10**400]
_LAYOUTS = ["<H", "<I", "<Q", "<e", "<f"]


def damaged_bytes(random, content):
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        # Headers and directories lie at the ends.
        share = random.choice([random.random(), random.random() ** 4, 1 - random.random() ** 8])
        start = int(share * len(content))
        end = start + random.choice([1, 2, 4, random.randrange(64), random.randrange(2048)])
        match random.randrange(12):
            case 0:
                del content[start:end]
            case 1:
                content[start:start] = content[start:end] * random.choice([1, 2, 50])
            case 2:
                del content[start:]
            case 3:
                content[start:end] = random.randbytes(len(content[start:end]))
            case 4:
                content[start:end] = random.choice([b"\0", b"\x7f", b"\xff"]) * (end - start)
            case 5 | 6 | 7:
                number = _packed(random)
                content[start : start + len(number)] = number
            case _ if start < len(content):
                content[start] ^= 1 << random.randrange(8)
    return bytes(content)


def _packed(random):
    layout = random.choice(_LAYOUTS)
    size = struct.calcsize(layout)
    if layout[1].isupper():
        return struct.pack(layout, (random.choice(WHOLE_NUMBERS) - random.randrange(2)) % 256**size)
    try:
        return struct.pack(layout, random.choice(_FRACTIONS) * random.choice([1, -1]))
    except OverflowError:
        return b"\xff" * size


def damaged_json(random, text):
    """Still JSON, as far as Python goes."""
    root = [json.loads(text)]
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        parent, key = root, 0
        while isinstance(child := parent[key], list | dict) and child and random.random() < 0.93:
            keys = list(child) if isinstance(child, dict) else range(len(child))
            parent, key = child, random.choice(keys)
        if parent is not root and random.random() < 0.1:
            del parent[key]
        else:
            parent[key] = _changed(random, parent[key])
    return json.dumps(root[0]).encode()


def _changed(random, value):
    kind, sign = random.randrange(10), random.choice([1, 1, -1])
    if kind < 6 and isinstance(value, list) and len(json.dumps(value)) < 10_000:
        cut = random.randrange(len(value) + 1)
        longer = value + value[-1:] * random.choice([1, 8, 300])
        return random.choice([value[::-1], value[:cut], value * 2, longer])
    if kind < 6 and isinstance(value, str):
        return random.choice(_TEXTS)
    if kind < 3 and isinstance(value, int | float) and abs(value) < 1e300:
        return random.choice([value + sign, value * 2 * sign, value // 2])
    if kind < 8:
        return sign * random.choice(WHOLE_NUMBERS + _FRACTIONS)
    if kind < 9:
        return json.loads(json.dumps(random.choice(_OTHERS + _TEXTS)))
    for _ in range(random.choice([1, 400])):
        value = [value]
    return value if len(str(value)) < 500 else json.loads("[" * 400 + "]" * 400)
