"""One module a format: its files in, Cases out. Each has `load(source) -> list[Case | BrokenCase]`."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cbrun.errors import InputError, suggest

if TYPE_CHECKING:
    from cbrun.case import BrokenCase, Case, Source

USUAL_DATASETS = {
    "harbor": "terminal-bench@2.0",
    "swebench": "princeton-nlp/SWE-bench_Verified",
    "swebench-multimodal": "princeton-nlp/SWE-bench_Multimodal",
    "swebench-pro": "ScaleAI/SWE-bench_Pro",
    "programbench": "programbench",
    "gaia": "gaia-benchmark/GAIA",
}
NAMES = ("codingbench", *USUAL_DATASETS)


def load(source: "Source") -> "list[Case | BrokenCase]":
    return importlib.import_module(f"{__name__}.{source.benchmark.replace('-', '_')}").load(source)


def select(available: Sequence[str], source: "Source") -> list[str]:
    """The ids that a source asks for: those it names, in its order, else all; then the first `n_limit`."""
    known = set(available)
    for name in source.ids:
        if name not in known:
            raise InputError(f'{source.location} has no case "{name}". {suggest(name, known)}'.strip())
    if not known:
        raise InputError(f"{source.location} holds no {source.benchmark} cases.")
    return list(dict.fromkeys(source.ids or available))[: source.n_limit or None]


def check_options(source: "Source", known: Sequence[str]) -> None:
    for name in source.options.keys() - set(known):
        raise InputError(f'--benchmark {source.benchmark} has no option "{name}". {suggest(name, known)}'.strip())
