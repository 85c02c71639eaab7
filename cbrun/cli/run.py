"""Give coding agents a task in a container, then score their work with hidden tests.

examples:
  cbrun --case case010 --backend oracle
  cbrun --case case010 --backend codex --model openai/gpt-5.5
  cbrun --all --agent-spec my-agent.yaml --model dummy/model --repeat 3 --jobs 4
  cbrun --benchmark harbor --dataset terminal-bench@2.0 --backend claude-code --n-limit 5
  cbrun --suite nightly.yaml
  cbrun --resume --out benchmark/output/cbrun
"""

from argparse import ArgumentParser, Namespace

from cbrun.cli import options
from cbrun.errors import InputError


def configure(parser: ArgumentParser) -> None:
    parser.usage = "cbrun (--case ID… | --all | --benchmark NAME | --suite FILE) [options]\n       cbrun COMMAND …"
    options.add_source_options(parser)
    options.add_agent_options(parser)
    add = options.group(parser, "the run")
    add("--out", metavar="DIR", help="the run folder (default: benchmark/output/cbrun)")
    add("--jobs", type=int, metavar="N", help="trials at once (default: by the engine's cores and memory)")
    add("--repeat", type=int, metavar="K", help="attempts for each case and agent (default 1)")
    add("--resume", action="store_true", help="run only what has no verdict; needs no other flag but --out")
    add("--retries", type=int, metavar="N", help="further tries after an infra_error (default 2)")
    add("--max-cost-usd", type=float, metavar="X", help="start no trial once the run has spent this much")
    add("--prices", metavar="FILE", help="your own prices for each model")
    add("--scheduler", metavar="ADDRESS", help="run the trials on a Dask cluster")
    add("--dry-run", action="store_true", help="only write the scripts; needs no Docker and no key")
    add = options.group(parser, "the solve")
    add("--agent-timeout-sec", type=float, metavar="SEC", help="the solve's clock (default 7200, or the task's own)")
    add("--stall-window-sec", type=float, metavar="SEC", help="end an agent that is still for so long (default 1800)")
    add("--max-wait-sec", type=float, metavar="SEC", help="longest wait, off the clock, for a provider (default 1800)")
    add("--max-workspace-mb", type=int, metavar="MB", help="largest workspace that is saved whole (default 10240)")
    add("--denylist-fix-retries", type=int, metavar="N", help="chances to remove a banned import (default 1)")
    options.add_network_options(parser)
    options.add_judge_options(parser)


def main(args: Namespace) -> int:
    from pathlib import Path

    from msgspec.structs import replace

    from cbrun import files, runfolder
    from cbrun.runs.request import Request

    request, resume = options.request_from(args), "resume" in args
    if resume and not {"cases", "all", "benchmark", "suite", "select"} & vars(args).keys():
        folder = request.out_folder
        if not (last := runfolder.read_plan(folder).request):
            raise InputError(f"{folder} was not made by running agents, so there is no command to resume.")
        request = replace(options.request_from(args, files.convert(last, Request, folder)), out=str(folder))
    options.require_cases(request)
    if "suite" in args and not {"backend", "spec"} & vars(args).keys():
        from cbrun.runs.lineup import check_suite

        check_suite(Path(args.suite))
    if "dry_run" in args:
        from cbrun.runs.dry_run import dry_run

        print("\n".join(str(folder / "scripts") for folder in dry_run(request)))
        return 0
    if not request.scheduler:
        options.greet_engine()
    from cbrun.runs import execute

    return execute.run(request, resume=resume)
