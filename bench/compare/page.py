"""Writes docs/performance.md's tables, each between `<!-- compare NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Iterable

from model import size_text
from results import Rounds
from sampling import Failure
from table import markdown_line


def markdown(heads: list[str], lines: Iterable[list[str]]) -> str:
    return "".join(markdown_line(cells) + "\n" for cells in [heads, ["---"] * len(heads), *lines])


def listing(every: list[Rounds]) -> str:
    """A line for each row and placement, and a column for each peer."""
    labels = {peer: rounds.label(peer) for rounds in every for peer in rounds.peers}

    def line(rounds: Rounds) -> list[str]:
        theirs = [
            f"{rounds.figure(peer)}, **{rounds.ratio(peer):.2f}x**" if peer in rounds.peers else ""
            for peer in labels
        ]
        test = ", ".join(filter(None, [rounds.test, rounds.note]))
        size = size_text(rounds.size) if rounds.size else ""
        return [test, size, rounds.distance, rounds.figure(rounds.contenders[0]), *theirs]

    return markdown(["test", "size", "cores", "Verbena", *labels.values()], map(line, every))


def grid(every: list[Rounds]) -> str:
    """A column for each size, with Verbena's figure and its ratio to the first peer."""
    sizes = sorted({rounds.size for rounds in every})
    lines: dict[tuple[str, ...], dict[int, str]] = {}
    for rounds in every:
        cell = f"{rounds.figure(rounds.contenders[0])}, **{rounds.ratio(rounds.peers[0]):.2f}x**"
        lines.setdefault((rounds.test, rounds.memory, rounds.distance), {})[rounds.size] = cell
    return markdown(
        ["test", "memory", "cores", *map(size_text, sizes)],
        ([*names, *(cells.get(size, "") for size in sizes)] for names, cells in lines.items()),
    )


def section_of(rounds: Rounds) -> str:
    family = rounds.test.split("-")[0]
    if family == "send" and rounds.memory == "owned":
        return "sends"
    if family in ("send", "write", "read", "atomic"):
        return "operations"
    return {"message": "messages", "echo": "coroutines", "ib": "perftest"}.get(family, "ranks")


def with_tables(page: str, every: list[Rounds]) -> str:
    """A section without rounds is emptied: no figure of another run stays behind."""
    marked = re.compile(r"(?<=^<!-- compare )(\w+)( -->\n).*?(?=^<!-- end -->$)", re.M | re.S)
    if homeless := set(map(section_of, every)) - {match[1] for match in marked.finditer(page)}:
        raise Failure(f"the page has no line <!-- compare {min(homeless)} -->")

    def table(match: re.Match[str]) -> str:
        if match[1] == "chart":
            return f"{match[1]}{match[2]}![Verbena's speed over each peer's](performance.svg)\n"
        own = [rounds for rounds in every if section_of(rounds) == match[1]]
        form: Callable[[list[Rounds]], str] = grid if match[1] == "operations" else listing
        return match[1] + match[2] + (form(own) if own else "Not measured.\n")

    return marked.sub(table, page)
