"""A native case as a self-contained Harbor task, which `final_judge.py` scores in a separate, offline container."""

import json
import logging
import re
import tempfile
from pathlib import Path

from cbrun import __version__, benchmarks, trust
from cbrun.bundle import NOTHING, Bundle
from cbrun.case import BrokenCase, Case, Image, Source, Step
from cbrun.errors import CbrunError, InputError
from cbrun.images.build import CA_FILE
from cbrun.render import render
from cbrun.text import duration

log = logging.getLogger(__name__)

JUDGE_MARGIN_SEC = 120
"""The judge keeps the tests' clock. Harbor's own must run out later, or a slow submission would get no reward."""


def export_harbor(case: Case, out: Path, *, solve_sec: float, judge_sec: float, with_ca_bundle: bool) -> None:
    """Write the task as the folder `out`, which must be new or empty."""
    step, *later = case.steps
    if not case.layers or later:
        raise InputError(f"{case.id}: only a native case, without step mode, can become a Harbor task.")
    if step.grading.docker_args:
        raise InputError(f"{case.id}: its judge needs a special container (judge_substrates), which Harbor lacks.")
    task = _task(case, step, solve_sec, judge_sec, with_ca_bundle)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
            task.write_to(folder := Path(scratch, "task"))
            (loaded,) = benchmarks.load(Source(benchmark="harbor", location=str(folder)))
            if isinstance(loaded, BrokenCase):
                raise CbrunError(f"{case.id}: the export is no valid task, so it was not kept: {loaded.reason}")
            folder.replace(out)
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}.") from None
    dropped = {
        "the denylist's installer shims, scan and second chance": case.denylist,
        "the block of GitHub during the solve": case.block_github,
        "solution/, since the case has no reference solution": not step.reference,
    }
    for what in [what for what, applies in dropped.items() if applies]:
        log.warning("%s: the Harbor task goes without %s.", case.id, what)


def _task(case: Case, step: Step, agent_timeout_sec: float, timeout_sec: float, with_ca_bundle: bool) -> Bundle:
    assert step.prompt
    grading, reference = step.grading, step.reference
    toolchain, context = _flatten(case.image)
    context += Bundle.of({"agent_image.sh": render("agent_image.sh.j2")})
    if with_ca_bundle:
        context += Bundle.of({CA_FILE: trust.ca_bundle()})
    else:
        # The task will be shared, and this machine's certificates are not for others to trust.
        toolchain = toolchain.replace(render("trust.Dockerfile.j2"), "")
    facts = {"time_limit": duration(agent_timeout_sec), "network": "open", "blocks_github": False, "inline": True}
    instruction = render(step.prompt.template, **step.prompt.values, **facts)
    if len(instruction.encode()) > 100_000:
        # Harbor's agents pass the instruction as one argument.
        instruction = render(step.prompt.template, **step.prompt.values, **facts | {"inline": False})
    settings = render(
        "harbor/export/task.toml.j2",
        metadata={
            key: json.dumps(value, ensure_ascii=False) for key, value in {"case_id": case.id, **case.tags}.items()
        },
        version=__version__,
        agent_timeout_sec=float(agent_timeout_sec),
        verifier_timeout_sec=float(timeout_sec + grading.grace_sec + JUDGE_MARGIN_SEC),
        gpus=case.limits.gpus and (int(case.limits.gpus) if case.limits.gpus.isdecimal() else 1),
    )
    (judge,) = grading.commands
    calibrated = bool(grading.calibrated and reference)
    texts = {
        "task.toml": settings,
        "instruction.md": instruction,
        "environment/Dockerfile": render("harbor-environment.Dockerfile.j2", toolchain=toolchain),
        "tests/Dockerfile": render("harbor-verifier.Dockerfile.j2", toolchain=toolchain, calibrated=calibrated),
        "tests/docker-compose.yaml": render("harbor/export/docker-compose.yaml.j2"),
        "tests/test.sh": render("harbor/export/test.sh.j2", judge=judge.name, env=judge.env, timeout_sec=timeout_sec),
        f"tests/judge/{judge.name}": judge.script,
    }
    solution = NOTHING
    if reference:
        scripts = {"solve.sh": render("harbor/export/solve.sh.j2"), "reference.sh": reference.command.script}
        solution = Bundle.of(scripts) + reference.files.under("files")
    return (
        (context + step.files.under("files")).under("environment")
        + (context + grading.scripts.under("judge") + grading.files.under("files")).under("tests")
        + (solution.under("tests/solution") if calibrated else NOTHING)
        + solution.under("solution")
        + Bundle.of(texts)
    )


def _flatten(image: Image) -> tuple[str, Bundle]:
    """An image and its ancestors as the one stage "toolchain", with its build context."""
    if image.dockerfile is None:
        return f"FROM {f'--platform={image.platform} ' if image.platform else ''}{image.name} AS toolchain\n", NOTHING
    earlier, context = _flatten(image.parents["BASE"])
    steps = re.split(r"^FROM \$BASE\n", image.dockerfile, flags=re.MULTILINE)[1]
    return earlier + steps, context + image.context
