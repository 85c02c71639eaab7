"""Say whether one agent or run is really better than another.

examples:
  cbrun compare runs/before runs/after               each agent against its namesake
  cbrun compare runs/monday                          the two agents of one run
  cbrun compare runs/monday codex claude-code        two of a run's agents, by label
  cbrun compare runs/monday:codex runs/tuesday:mine  an agent of each run
  cbrun compare codex claude-code                    two agents of the default run folder
"""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from cbrun.errors import InputError, suggest

if TYPE_CHECKING:
    from cbrun.report.compare import Side

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sides", nargs="+", metavar="SIDE", help="RUN_DIR, RUN_DIR:LABEL or LABEL")
    parser.add_argument("--format", choices=("table", "md", "json"), default="table", help="default: table")


def main(args: argparse.Namespace) -> int:
    from cbrun.report import tables
    from cbrun.report.compare import blocks, compare
    from cbrun.report.formats import as_json

    comparisons, refusals = [], []
    for a, b in _pairs(args.sides):
        try:
            comparisons.append(compare(a, b))
        except InputError as error:
            refusals.append(error)
    if not comparisons:
        raise InputError("\n".join(map(str, refusals)))
    for error in refusals:
        log.warning("%s", error)
    if args.format == "json":
        print(as_json({"comparisons": comparisons}), end="")
    else:
        lay_out = tables.as_markdown if args.format == "md" else tables.as_text
        print("\n\n\n".join(lay_out(blocks(comparison)) for comparison in comparisons))
    return 0


def _pairs(words: list[str]) -> list[tuple["Side", "Side"]]:
    from cbrun.report.compare import Side

    if len(words) > 3:
        raise InputError("compare takes two runs, or one run and two of its agents' labels.")
    places = [(words[0], label) for label in words[1:]] if len(words) == 3 else [_place(word) for word in words]
    if len(places) == 1:
        agents = _agents(*places[0])
        if len(agents) != 2:
            raise InputError(f"Name two agents or two runs to compare. {words[0]} has: {', '.join(agents) or 'none'}.")
        a, b = agents.values()
        return [(a, b)]
    left, right = (_agents(*place) for place in places)
    matches = [(*left, *right)] if len(left) == len(right) == 1 else [(name, name) for name in left if name in right]
    if not matches:
        raise InputError(
            "Say which agents to compare, as RUN_DIR:LABEL. "
            f"{places[0][0]} has: {', '.join(left) or 'none'}. {places[1][0]} has: {', '.join(right) or 'none'}."
        )
    if alone := sorted((left.keys() | right.keys()) - {name for match in matches for name in match}):
        log.warning("Only one side has %s. To compare any two agents, name them as RUN_DIR:LABEL.", ", ".join(alone))
    (first, _), (second, _) = places
    if first == second:
        return [(left[a], right[b]) for a, b in matches]
    return [(Side(f"{first}:{a}", left[a].entries), Side(f"{second}:{b}", right[b].entries)) for a, b in matches]


def _place(word: str) -> tuple[str, str | None]:
    """A run's folder and perhaps a label. Both may hold colons."""
    from cbrun.runs.request import DEFAULT_OUT

    if Path(word).is_dir():
        return word, None
    for index in reversed(range(1, len(word))):
        if word[index] == ":" and Path(word[:index]).is_dir():
            return word[:index], word[index + 1 :]
    if not Path(DEFAULT_OUT).is_dir():
        raise InputError(f"{word} is not a run folder. To name agents, use: cbrun compare RUN_DIR LABEL LABEL")
    return DEFAULT_OUT, word


def _agents(folder: str, label: str | None) -> dict[str, "Side"]:
    from cbrun.report.compare import Side
    from cbrun.report.results import gather
    from cbrun.runfolder import read_run

    agents = {name: Side(name, entries) for name, entries in gather([read_run(Path(folder))]).counted.items()}
    if label is None:
        return agents
    alike = [
        name for name, side in agents.items() if label in (side.entries[0].trial.label, side.entries[0].trial.backend)
    ]
    names = [label] if label in agents else alike
    if len(names) > 1:
        raise InputError(f'{folder} has several agents called "{label}". Choose from: {", ".join(names)}.')
    if not names:
        raise InputError(f'"{label}" is neither a run folder nor an agent of {folder}. {suggest(label, agents)}')
    return {names[0]: agents[names[0]]}
