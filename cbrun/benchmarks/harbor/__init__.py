"""Harbor tasks, such as Terminal-Bench 2: from a folder, a git repository or a registry."""

from cbrun.benchmarks import check_options
from cbrun.benchmarks.harbor.datasets import find_tasks
from cbrun.benchmarks.harbor.task import Task
from cbrun.case import BrokenCase, Case, Source
from cbrun.errors import InputError

OPTIONS = ("allow-env", "build", "path", "registry", "reward")


def load(source: Source) -> list[Case | BrokenCase]:
    check_options(source, OPTIONS)
    if source.options.get("build", "true").lower() not in ("true", "false"):
        raise InputError(f'--option build={source.options["build"]}: use "true" or "false".')
    cases: list[Case | BrokenCase] = []
    for name, (folder, root) in find_tasks(source).items():
        try:
            cases.append(Task(name, folder, root, source).case())
        except InputError as error:
            cases.append(BrokenCase(id=name, reason=str(error)))
    return cases
