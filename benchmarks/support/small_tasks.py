"""Small tasks with short rows. Each has rows to train on and others to score on. All are made up, by a program."""

import datetime
import random
from collections.abc import Callable
from dataclasses import dataclass

Row = tuple[str, str]
SCORED_ROWS = 100
_FIRST_NAMES = ["Ana", "Ben", "Chen", "Dara", "Emil", "Fay", "Gus", "Hana", "Ivo", "Kofi", "Lena", "Omar", "Raj"]
_TOWNS = ["Oslo", "Lima", "Accra", "Perth", "Kyoto", "Porto", "Quito", "Riga", "Tunis", "Pune", "Graz", "Cork", "Bern"]


@dataclass(frozen=True)
class SmallTask:
    name: str
    instruction: str
    trained: list[Row]
    scored: list[Row]


def _made(name: str, instruction: str, trained: int, make: Callable[[random.Random], Row]) -> SmallTask:
    choose, rows = random.Random(0), dict[str, str]()
    while len(rows) < trained + SCORED_ROWS:
        rows.update([make(choose)])
    return SmallTask(name, instruction, list(rows.items())[:trained], list(rows.items())[trained:])


def _date(choose: random.Random) -> Row:
    day = datetime.date(1990, 1, 1) + datetime.timedelta(choose.randrange(14_000))
    form = choose.choice(["%-d %B %Y", "%b %-d, %Y", "%-d.%-m.%Y", "%-m/%-d/%Y", "%a %-d %b %Y", "%Y, %B %-d"])
    return day.strftime(form), day.strftime("%Y%m%d")


def _trip(choose: random.Random) -> Row:
    name, (start, end), seats = choose.choice(_FIRST_NAMES), choose.sample(_TOWNS, 2), choose.randint(1, 5)
    count = choose.choice([str(seats), ["one", "two", "three", "four", "five"][seats - 1]])
    forms = [
        f"{name} needs {count} from {start} to {end}",
        f"to {end}, leaving {start}, {count} seats for {name}",
        f"{count} x {start}-{end} ({name})",
        f"{name} is in {start} and wants {count} tickets for {end}",
        f"arrive {end} depart {start}, party of {count}, ask {name}",
    ]
    return choose.choice(forms), f"{start}>{end};{seats};{name.upper()}"


def _command(choose: random.Random) -> Row:
    actions = {
        "on": ["turn on the {}", "start the {}", "I need the {} running", "get the {} going", "fire up the {}"],
        "off": ["turn off the {}", "kill the {}", "enough of the {}", "the {} should stop", "shut the {} down"],
        "up": ["more from the {}", "raise the {}", "the {} is too weak", "crank the {}"],
        "down": ["less from the {}", "lower the {}", "the {} is too strong", "ease the {}"],
    }
    things = {"L": ["lamp", "light"], "H": ["heater", "radiator"], "F": ["fan", "blower"], "S": ["speaker", "radio"]}
    rooms = ["kitchen", "bedroom", "garage", "office", "hall", "attic"]
    action, thing, room = choose.choice(list(actions)), choose.choice(list(things)), choose.choice(rooms)
    said = choose.choice(actions[action]).format(f"{room} {choose.choice(things[thing])}")
    return said, f"{thing}{rooms.index(room) + 1} {action}"


def trips(trained: int) -> SmallTask:
    return _made("trips", "Encode the trip.", trained, _trip)


def dates(trained: int) -> SmallTask:
    return _made("dates", "Encode the date.", trained, _date)


def small_tasks() -> dict[str, SmallTask]:
    tasks = [_made("commands", "Encode the command.", 120, _command), trips(100), dates(400)]
    return {each.name: each for each in tasks}
