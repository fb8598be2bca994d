"""Made-up support messages in threads, whose follow-ups repeat the first message. Their labels are model-labelled."""

import csv
import random

TEAMS = {"billing": 0.5, "shipping": 0.3, "login": 0.16, "legal": 0.04}
FOLLOW_UPS = ["Any news? {}", "{} - thanks!", "me again: {}", "{}!!", "Still open. {}"]


def word(choose):
    return "".join(choose.choice("bdfgklmnprst") + choose.choice("aeiou") for _ in range(2))


def tickets(threads, seed=0):
    """More threads only add rows at the end."""
    choose, rows = random.Random(seed), []
    for thread in range(threads):
        first = " ".join(word(choose) for _ in range(choose.randint(4, 7)))
        (team,) = choose.choices(list(TEAMS), TEAMS.values())
        later = [each.format(first) for each in choose.sample(FOLLOW_UPS, choose.randint(0, 3))]
        messages = [first, *(each.upper() if choose.random() < 0.2 else each for each in later)]
        rows += [
            {"thread": f"T{thread}", "customer": thread // 3, "prompt": each, "completion": team} for each in messages
        ]
    return rows


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
