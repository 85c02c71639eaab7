"""The flags that several commands share. One that is not given stays absent, so that a suite file can supply it."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from cbrun import benchmarks
from cbrun.errors import InputError

if TYPE_CHECKING:
    from cbrun.case import Source
    from cbrun.runs.request import Request


def group(parser: ArgumentParser, title: str) -> Callable[..., Any]:
    return partial(parser.add_argument_group(title).add_argument, default=SUPPRESS)


def add_source_options(parser: ArgumentParser) -> None:
    add = group(parser, "cases")
    add("--case", dest="cases", action="append", metavar="ID", help="a case; can be repeated")
    add("--all", action="store_true", help="every case")
    add("--cases-root", metavar="DIR", help="default: $CBRUN_CASES_ROOT, else ./benchmark/cases, else the starters")
    add("--suite", metavar="FILE", help="a YAML file with any of these settings; flags override it")
    add("--step-mode", action=BooleanOptionalAction, help="solve a case with milestones one step at a time")
    add("--enforce-denylist", action=BooleanOptionalAction, help="give reward 0 for a banned import (default)")
    add("--allow-leakage", action="store_true", help="run a case whose specification holds one of its sensitive terms")
    add("--cache-root", metavar="DIR", help="default: $CBRUN_CACHE_ROOT, else ~/.cache/cbrun")
    add = group(parser, "other benchmarks")
    add("--benchmark", metavar="NAME", help=", ".join(benchmarks.NAMES[1:]))
    add("--dataset", metavar="PATH_OR_NAME", help="a folder, a file, a git URL or a data set's name")
    add("--select", metavar="FILE", help="the ids to run, one a line")
    add("--n-limit", type=int, metavar="N", help="only the first N")
    add("--split", metavar="NAME", help="the data set's split")
    add("--level", metavar="N", help="GAIA's level")
    add("--image", metavar="TEMPLATE", help="use these images instead of the official ones")
    add("--enforce-reference-diffs", action="store_true", help="ProgramBench: send differences back to the agent")
    add("--option", dest="options", action="append", type=_pair, metavar="NAME=VALUE", help="a benchmark's own setting")


def add_agent_options(parser: ArgumentParser) -> None:
    add = group(parser, "agents")
    names = "codex (default), claude-code, opencode, openhands, mini-swe-agent, oracle, nop"
    add("--backend", action="append", metavar="NAME", help=f"{names}; can be repeated")
    add("--agent-spec", dest="spec", action="append", metavar="FILE", help="your own agent, as JSON or YAML")
    add("--model", action="append", metavar="ID", help="as provider/model; each agent runs with each model")
    add("--reasoning-effort", metavar="LEVEL", help="as the agent names it: low, medium, high, …")
    add("--prompt-template", metavar="FILE", help="a Jinja template around {{ instruction }}")
    add("--llm-config", metavar="FILE", help="model, key and base URL in OpenHands' JSON form")
    add("--env-file", metavar="FILE", help="read keys and other variables from a file")


def add_judge_options(parser: ArgumentParser) -> None:
    add = group(parser, "judging and images")
    add("--test-timeout-sec", type=float, metavar="SEC", help="the judge's clock (default 600; a case may widen it)")
    add("--timeout-multiplier", type=float, metavar="X", help="scales the solve's clock and the judge's")
    add("--force-image", action="store_true", help="build the images again")
    add("--allow-emulated", action="store_true", help="run images of another architecture, slowly")


def add_network_options(parser: ArgumentParser) -> None:
    add = group(parser, "network")
    add("--network", metavar="MODE", help="guarded (default), sealed, open or host")
    add("--block-host", action="append", metavar="NAME", help="block a name and its subdomains")
    add("--allow-host", action="append", metavar="NAME", help="let a name through a sealed network")
    add("--block-github", action=BooleanOptionalAction, help="block GitHub during the solve (default)")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError("give it as NAME=VALUE")
    return name, value


def request_from(args: Namespace, base: "Request | None" = None) -> "Request":
    """The flags, over the suite file if there is one, else over `base`. It loads the env file."""
    from pathlib import Path

    from cbrun.runs import request

    flags = dict(vars(args))
    for name in (name for name in ("out", "cases_root", "dataset", "select") if flags.get(name) == ""):
        # As from a shell variable that is not set. The default would be other cases, or another run's folder.
        raise InputError(f"--{name.replace('_', '-')} is empty. Give it a value, or leave it out.")
    if flags.get("all"):
        if "cases" in flags:
            raise InputError("give --case or --all, not both.")
        flags["cases"] = "all"
    if "options" in flags:
        flags["options"] = dict(flags["options"])
    if "env_file" in flags:
        request.load_env_file(Path(flags["env_file"]))
    base = request.read_suite(Path(flags["suite"])) if "suite" in flags else base
    merged = request.overlay(base or request.Request(), flags)
    if merged.env_file and "env_file" not in flags:
        request.load_env_file(Path(merged.env_file))
    return merged


def greet_engine() -> None:
    """Its answer is kept, and comes while the rest of cbrun is imported."""
    from cbrun import docker
    from cbrun.once import ahead

    ahead(docker.engine)


def source_from(args: Namespace) -> "Source":
    return request_from(args).source()


def require_cases(request: "Request") -> None:
    """Every case costs money, so all of them run only when that is asked for."""
    if request.benchmark == "codingbench" and not (request.cases or request.select or request.n_limit):
        raise InputError("name the cases with --case ID, or give --all. `cbrun list` shows them.")
