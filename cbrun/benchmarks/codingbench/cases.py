"""A case's folder as a Case."""

import json
import os
import re
from functools import partial
from pathlib import PurePosixPath

from cbrun import benchmarks, files
from cbrun.benchmarks.codingbench.command import judged_command, leading_variables
from cbrun.benchmarks.codingbench.downloads import WithDownloads, fetch
from cbrun.benchmarks.codingbench.environment import copy_tree, recipe_image
from cbrun.benchmarks.codingbench.folder import CaseFolder, Milestone
from cbrun.benchmarks.codingbench.manifests import Asset
from cbrun.bundle import NOTHING, Bundle
from cbrun.case import Case, Command, Denylist, Layers, Prompt, Reference, Source, Step
from cbrun.errors import InputError
from cbrun.judge import grading
from cbrun.judge.suite import Suite
from cbrun.records import Limits
from cbrun.render import render

PRD = "/environment/prd/Full_PRD.md"
CONTRACT = "/environment/Interface_Contract.md"
HARDWARE = "/environment/Hardware_Requirements.md"


def runner_options(source: Source) -> tuple[bool, str | None]:
    """Whether to judge as the original runner does, and the seed for the tests."""
    benchmarks.check_options(source, ("original-runner", "test-seed"))
    original = source.options.get("original-runner", "0").lower()
    if original not in ("0", "1", "false", "true"):
        raise InputError(f'--option original-runner is "{original}"; use 1 or 0.')
    return original in ("1", "true"), source.options.get("test-seed")


def build_case(case: CaseFolder, source: Source) -> Case:
    stepped = source.step_mode and bool(case.steps)
    milestones = (*case.steps, case.final) if stepped else (case.final,)
    denylist = None
    if (listed := case.denylist) and source.enforce_denylist and (listed.install_ban or listed.import_ban):
        denylist = Denylist(
            install_ban=tuple(name.strip() for name in listed.install_ban if name.strip()),
            import_ban=tuple(name.strip() for name in listed.import_ban if name.strip()),
            ecosystem=listed.ecosystem.strip().lower(),
        )
    hidden = {milestone.name: hidden_files(case, milestone) for milestone in milestones}
    suites = [_suite(case, milestone, hidden[milestone.name], source, denylist) for milestone in milestones]
    steps = tuple(_step(case, *pair, source, stepped) for pair in zip(milestones, suites, strict=True))
    assets = tuple(asset for milestone in milestones for asset in milestone.assets)
    cow_fs = any(milestone.manifest.judge_substrates for milestone in milestones)
    return Case(
        id=case.path.name,
        image=recipe_image(case),
        steps=steps,
        layers=Layers(
            # Step mode has images of its own, since the usual ones, and a published one, hold the whole specification.
            repository=_repository(case, "-steps" if stepped else ""),
            public=NOTHING if stepped else steps[0].files,
            hidden=hidden[case.final.name],
        ),
        limits=Limits(gpus=case.gpus),
        block_github=True,
        denylist=denylist,
        starter=case.starter,
        tags={"language": case.language},
        preflight=partial(_preflight, assets, cow_fs) if assets or cow_fs else None,
    )


def hidden_files(case: CaseFolder, milestone: Milestone) -> Bundle:
    """The suite's folder at /tests/final, less a step's solution and what a run of the suite left beside it."""
    listed = {*milestone.test_files.values(), *milestone.manifest.support_files}
    left_out = {
        child.name
        for child in milestone.folder.iterdir()
        if child.name not in listed
        and (child.suffix in (".log", ".pid") or child in (milestone.code, milestone.prd, milestone.contract))
    }
    manifest = Bundle.of({f"tests/final/{milestone.manifest_path.name}": files.read_text(milestone.manifest_path)})
    return copy_tree(case.path, milestone.folder, "tests/final", frozenset(left_out)) + manifest


def _preflight(assets: tuple[Asset, ...], cow_fs: bool) -> None:
    """What the judge will need is secured before the solve is paid for."""
    for asset in assets:
        fetch(asset)
    if cow_fs:
        grading.require_cow_fs()


def _repository(case: CaseFolder, suffix: str) -> str:
    name = case.path.name
    if not re.fullmatch(r"[a-z0-9]+(?:[._-][a-z0-9]+)*", name) or len(name) > 100:
        name = "-".join([*re.findall("[a-z0-9]+", name.lower()[:60]), files.digest(os.fsencode(name))[:8]])
    default = "cbrun-starter" if case.starter else "codingbench-benchmark"
    namespace = os.environ.get("CBRUN_IMAGE_NAMESPACE", "").strip().strip("/") or default
    namespace = os.environ.get("CBRUN_IMAGE_PREFIX", "").strip() + namespace
    if not re.fullmatch(r"([\w.-]+:\d+/)?[a-z0-9]+((\.|__?|-+|/)[a-z0-9]+)*", namespace):
        raise InputError(f'CBRUN_IMAGE_PREFIX and CBRUN_IMAGE_NAMESPACE give "{namespace}", which is no image name.')
    return f"{namespace}/{name}{suffix}"


def _step(case: CaseFolder, milestone: Milestone, suite: Suite, source: Source, stepped: bool) -> Step:
    judged = grading.suite_grading(suite)
    reference = _reference(case, milestone)
    if stepped and milestone is case.final:
        return Step(name=milestone.name, prompt=None, grading=judged, reference=reference)

    prd, contract = files.read_text(milestone.prd), files.read_text(milestone.contract)
    if not prd.strip():
        raise InputError(f"{milestone.prd}: the file is empty. Say in it what the agent is to build.")
    if not source.allow_leakage:
        _refuse_leaks(
            case, {milestone.prd: prd, milestone.contract: contract, "build_command": milestone.build_command}
        )
    hardware = {HARDWARE: files.read_text(case.hardware)} if case.hardware else {}
    secret = ("{test_files}", *(PurePosixPath(path).name for path in milestone.test_files.values()))
    variables = leading_variables(milestone.manifest.test_command)
    values = {
        "prd": prd,
        "contract": contract,
        "prd_path": PRD,
        "contract_path": CONTRACT,
        "hardware_path": HARDWARE if case.hardware else None,
        "build_command": milestone.build_command,
        "test_variables": [word for word in variables if not any(name in word for name in secret)],
        "workdir": str(PurePosixPath("/app", milestone.workdir)),
        "has_denylist": suite.denylist is not None,
        "judge_bans": case.judge_bans,
        "step": case.steps.index(milestone) + 1 if stepped else None,
        "step_count": len(case.steps) if stepped else None,
    }
    return Step(
        name=milestone.name,
        prompt=Prompt(template="prompts/codingbench.md.j2", values=values),
        grading=judged,
        files=Bundle.of({PRD: prd, CONTRACT: contract} | hardware),
        reference=reference,
        min_reward={"reward": 1} if stepped else {},
    )


def _refuse_leaks(case: CaseFolder, texts: dict[object, str]) -> None:
    for term in case.sensitive_terms:
        for where, text in texts.items():
            # The plain search comes first, since the pattern takes milliseconds on a long specification.
            whole_word = rf"(?<!\w){re.escape(term)}(?!\w)"
            if term.casefold() in text.casefold() and (match := re.search(whole_word, text, re.IGNORECASE)):
                line = text.count("\n", 0, match.start()) + 1
                raise InputError(
                    f'{where}:{line}: "{term}" gives the upstream project away (sensitive_terms in '
                    f"{case.manifest_path}). Reword it, or pass --allow-leakage."
                )


def _reference(case: CaseFolder, milestone: Milestone) -> Reference | None:
    """A step without code of its own is solved by the next solution that there is."""
    later = (*case.steps[case.steps.index(milestone) :], case.final) if milestone in case.steps else (milestone,)
    code = next((each.code for each in later if each.code), None)
    if not code:
        return None
    staged = f"/cbrun/reference/{milestone.name}"
    script = render(
        "codingbench/reference.sh.j2",
        staged=staged,
        workdir=PurePosixPath("/app", milestone.workdir),
        build_command=milestone.build_command,
    )
    return Reference(files=Bundle.copy(code, staged), command=Command(name="reference.sh", script=script))


def _suite(case: CaseFolder, milestone: Milestone, hidden: Bundle, source: Source, denylist: Denylist | None) -> Suite:
    manifest = milestone.manifest
    original_runner, test_seed = runner_options(source)
    command = judged_command(manifest.test_command, milestone.test_files)
    facts = {
        "case_id": case.path.name,
        "language": case.language,
        "install_command": manifest.install_command or case.install_command,
        "build_command": manifest.build_command or milestone.build_command,
        "test_command": command,
        "workdir": milestone.workdir,
    }
    toml_strings = {key: json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") for key, text in facts.items()}
    places = tuple((f"tests/final/{asset.path}", asset) for asset in milestone.assets)
    return Suite(
        case_id=case.path.name,
        files=WithDownloads(hidden, places) if places else hidden,
        command=command,
        test_files=tuple(dict.fromkeys(milestone.test_files.values())),
        workdir=milestone.workdir,
        evidence=manifest.evidence,
        junit_path=manifest.junit_path,
        acceptance_script=any(entry.path == "tests/final/run_acceptance.sh" for entry in hidden.entries),
        expected_test_count=manifest.expected_test_count or None,
        denylist=denylist,
        judge_bans=case.judge_bans,
        cow_fs=bool(manifest.judge_substrates),
        timeout_sec=manifest.judge_timeout_sec or 2 * manifest.suite_wall_seconds or None,
        has_reference=milestone.code is not None,
        task_toml=render("codingbench/task.toml.j2", **toml_strings),
        original_runner=original_runner,
        test_seed=test_seed,
    )
