"""Build the images of cases, with the CLIs of the agents that are named.

examples:
  cbrun build --case case010
  cbrun build --all --backend codex --backend claude-code
"""

import logging
from argparse import ArgumentParser, Namespace

from cbrun.cli import options
from cbrun.errors import CbrunError
from cbrun.text import one_line

log = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    options.add_source_options(parser)
    options.add_agent_options(parser)
    options.add_judge_options(parser)


def main(args: Namespace) -> int:
    from msgspec.structs import replace

    from cbrun import docker
    from cbrun.case import Case
    from cbrun.images.agent import pinned, prepare
    from cbrun.images.build import ensure
    from cbrun.images.toolkit import resolve_version
    from cbrun.runs import lineup, plan

    request = options.request_from(args)
    options.require_cases(request)
    cases = plan.load_cases(request.source(), named=request.cases)
    agents, rules = lineup.agents_of(request, need_models=False), lineup.rules_of(request)
    docker.engine()
    agents = [replace(a, cli_version=a.spec.toolkit and resolve_version(a.spec.toolkit, a.cli_version)) for a in agents]
    sound = [case for case in cases if isinstance(case, Case)]
    status = int(len(sound) < len(cases))
    for case in sound:
        try:
            tags = []
            for agent in agents:
                images = prepare(
                    case, agent, pinned(agents), force=rules.force_image, allow_emulated=rules.allow_emulated
                )
                tags += [images.deliverable, images.solve.tag]
            tags += [ensure(image, force=rules.force_image).tag for s in case.steps if (image := s.grading.image)]
            print(one_line(f"{case.id}: {', '.join(filter(None, dict.fromkeys(tags)))}", 2000), flush=True)
        except CbrunError as error:
            if details := getattr(error, "log", b""):
                log.error("%s", details[-4000:].decode(errors="replace").strip())
            log.error("%s: %s", case.id, error)
            status = max(status, error.exit_status)
    return status
