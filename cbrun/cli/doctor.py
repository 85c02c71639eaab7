"""Check the engine, the keys and the network, and say how to mend what is wrong. It spends nothing.

examples:
  cbrun doctor
  cbrun doctor --backend claude-code --env-file .env
  cbrun doctor --suite nightly.yaml
"""

from argparse import SUPPRESS, ArgumentParser, Namespace

from cbrun.cli import options
from cbrun.text import one_line

USUAL_BACKENDS = ("codex", "claude-code")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--suite", metavar="FILE", default=SUPPRESS, help="check a suite's agents and network")
    options.add_agent_options(parser)
    options.add_network_options(parser)


def main(args: Namespace) -> int:
    from cbrun.runs import doctor, lineup

    chosen = bool({"suite", "backend", "spec", "model", "llm_config"} & vars(args).keys())
    if not chosen:
        args.backend = USUAL_BACKENDS
    request, failed = options.request_from(args), False
    for check in doctor.examine(lineup.agents_of(request, need_models=False), lineup.rules_of(request), chosen=chosen):
        print(f"{check.status:<9}{one_line(check.name):<20} {one_line(check.found, 500)}", flush=True)
        if check.fix:
            print(f"{'':<30}Fix: {one_line(check.fix, 500)}", flush=True)
        failed |= check.status == "FAILED"
    return int(failed)
