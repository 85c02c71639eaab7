"""ProgramBench: rebuild a program from its documentation and a binary that can be run but not read."""

import importlib.metadata
import importlib.util
import os
from functools import partial
from pathlib import Path
from typing import Any

from cbrun import files
from cbrun.benchmarks import check_options, select
from cbrun.benchmarks.programbench_eval import Branches, Job, Task, TaskFile, fetch_tests, read
from cbrun.benchmarks.rows import check_id, image_name
from cbrun.bundle import NOTHING, Bundle
from cbrun.case import (
    AGENT_USER,
    TOOLS,
    BrokenCase,
    Case,
    Check,
    Command,
    Grading,
    Image,
    Prompt,
    Source,
    Step,
    Submission,
)
from cbrun.errors import InputError, missing_extra
from cbrun.render import render

PACKAGED = ("programbench", "programbench/programbench", "programbench/programbench-tests")
CLEANROOM = "task_cleanroom_v6"
WORKDIR = "/workspace"
REFERENCE = "/reference/executable"
STAGED = "/tmp/cbrun-submission"
CHECK_RETRIES = 3
COMPILE_SEC, BRANCH_SEC, PROBES_SEC = 900, 3600, 240
"""The first two are the official evaluation's limits."""


def load(source: Source) -> list[Case | BrokenCase]:
    check_options(source, ["eval_image_tag", "check_retries"])
    if not importlib.util.find_spec("programbench"):
        raise missing_extra("programbench", "ProgramBench")
    retries = source.options.get("check_retries", str(CHECK_RETRIES))
    if not (retries.isdecimal() and len(retries) < 4):
        raise InputError(f'--option check_retries is "{retries}". Give a whole number from 0 to 999.')
    folders = _folders(source.location)
    return [_case(source, folders[name], int(retries)) for name in select(list(folders), source)]


def _folders(location: str) -> dict[str, Path]:
    from programbench.constants import TASKS_DIR

    root = Path(location)
    if (root / "task.yaml").is_file():
        return {root.resolve().name: root.resolve()}
    if found := sorted(root.glob("*/task.yaml")):
        return {path.parent.name: path.parent for path in found}
    if location.lower() not in PACKAGED:
        raise InputError(
            f"{location} holds no task.yaml, nor do the folders in it. "
            "For the official tasks: --dataset programbench/ProgramBench-Tests"
        )
    found = sorted(TASKS_DIR.glob("*/task.yaml"))
    return {path.parent.name: path.parent for path in found if not path.parent.name.startswith("testorg__")}


def _case(source: Source, folder: Path, retries: int) -> Case:
    from programbench.constants import HF_REVISION, image_name_from_instance_id

    name = check_id(folder.name, str(folder))
    described = files.read_yaml(folder / "task.yaml", TaskFile)
    branches = files.read_json(folder / "tests.json", Branches).branches
    active = [branch for branch, tests in branches.items() if not tests.ignored]
    if not any(branches[branch].tests for branch in active):
        raise InputError(f"{folder / 'tests.json'}: branches: no test counts, so there is nothing to score.")

    fields = {"instance_id": name, "id": name, "docker_id": name.replace("__", "_1776_")}
    image = image_name(source.image or f"{image_name_from_instance_id(name)}:{CLEANROOM}", fields)
    repository, _, tag = image.rpartition(":") if ":" in image.rpartition("/")[2] else (image, "", "latest")
    task = Task(
        instance_id=name,
        image_name=repository,
        image_tag=source.options.get("eval_image_tag", tag),
        eval_clean_hashes=described.eval_clean_hashes,
        branches=branches,
    )
    job = Job(task=task, archives=_local_tests(folder, active))
    grading = Grading(
        where="host",
        read=partial(read, job),
        identity=files.digest(job, importlib.metadata.version("programbench"), None if job.archives else HF_REVISION),
        # The evaluation gives a branch a second run if the first crashes.
        timeout_sec=2 * COMPILE_SEC + 2 * BRANCH_SEC * len(active),
    )
    return Case(
        id=name,
        image=Image(name=image, platform=None if source.image else "linux/amd64"),
        steps=(_step(grading, retries, source.enforce_reference_diffs),),
        workdir=WORKDIR,
        network="sealed",
        block_github=True,
        hand_over=False,
        tags={"language": described.language, "eval_image": f"{repository}:{task.image_tag}"}
        | ({"difficulty": described.difficulty} if described.difficulty else {}),
        preflight=None if job.archives else partial(_preflight, task),
    )


def _preflight(task: Task) -> None:
    fetch_tests(task)


def _local_tests(folder: Path, branches: list[str]) -> Bundle:
    """The test archives, if they are on this machine. Otherwise they come from Hugging Face."""
    blobs = os.environ.get("PROGRAMBENCH_BLOB_DIR")
    tests = Path(blobs, folder.name, "tests") if blobs else folder / "tests"
    if not blobs and not any(tests.glob("*.tar.gz")):
        return NOTHING
    archives = [tests / f"{branch}.tar.gz" for branch in branches]
    for path in archives:
        if not path.is_file():
            raise InputError(f"{path} is missing, and {folder / 'tests.json'} lists that branch.")
    return sum((Bundle.copy(path, f"tests/{path.name}") for path in archives), NOTHING)


def _step(grading: Grading, retries: int, reference_diffs: bool) -> Step:
    def command(name: str, user: str = AGENT_USER, timeout_sec: float | None = None) -> Command:
        values: dict[str, Any] = {"workdir": WORKDIR, "reference": REFERENCE, "tools": TOOLS, "user": AGENT_USER}
        values |= {"staged": STAGED, "build": "/tmp/cbrun-build", "outputs": "/reference/outputs"}
        values |= {"compile_sec": COMPILE_SEC, "probes_sec": PROBES_SEC, "reference_diffs": reference_diffs}
        script = render(f"programbench/{name}.j2", **values)
        return Command(name=name, script=script, user=user, timeout_sec=timeout_sec)

    before = [command("prepare.sh", "root")]
    checks = [Check(name="compile", command=command("compile_check.sh", timeout_sec=2 * COMPILE_SEC), retries=retries)]
    if reference_diffs:
        before += [command("capture.sh"), command("lock.sh", "root")]
        checks += [Check(name="reference_diffs", command=command("reference_diffs.sh"), retries=retries)]
    values = {"workdir": WORKDIR, "reference": REFERENCE, "reference_diffs": reference_diffs}
    return Step(
        prompt=Prompt(template="prompts/programbench.md.j2", values=values),
        user=AGENT_USER,
        before=tuple(before),
        checks=tuple(checks),
        submission=Submission(hooks=(command("copy_out.sh"),), collect=command("collect.sh", "root"), staged=STAGED),
        grading=grading,
    )
