"""Cases in the CodingBench layout. docs/writing-cases.md is the format's reference."""

from pathlib import Path
from typing import TYPE_CHECKING

from cbrun import benchmarks
from cbrun.benchmarks.codingbench.folder import discover, read_case
from cbrun.errors import InputError

if TYPE_CHECKING:
    from cbrun.case import BrokenCase, Case, Source


def load(source: "Source") -> "list[Case | BrokenCase]":
    # `cbrun list` imports this package, and needs none of these.
    from cbrun.benchmarks.codingbench.cases import build_case, runner_options
    from cbrun.case import BrokenCase

    runner_options(source)
    root = Path(source.location)
    loaded: list[Case | BrokenCase] = []
    for name in benchmarks.select(discover(root), source):
        try:
            loaded.append(build_case(read_case(root / name), source))
        except InputError as error:
            loaded.append(BrokenCase(id=name, reason=str(error)))
    return loaded
