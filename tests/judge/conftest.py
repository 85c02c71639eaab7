"""`judge(workspace, ...)` scores files against a case made on the spot. All such cases share their images."""

import io
import itertools
import re
import subprocess

import msgspec
import pytest
from support import make_case

from cbrun.benchmarks import codingbench
from cbrun.bundle import Bundle
from cbrun.case import Layers, Source
from cbrun.images.build import ensure
from cbrun.trial.standalone import judge_workspace


class Judge:
    def __init__(self, folder):
        self.folder, self.numbers = folder, itertools.count()

    def case(self, *, tests=None, listed=None, reference=None, options=None, grading=None, **fields):
        """Without `reference` the case has none, as a published one. Files outside `listed` only support the tests."""
        root = self.folder / f"cases{next(self.numbers)}"
        if tests:
            listed = listed or [name for name in tests if re.search(r"test_|test\.(js|go)|conftest", name)]
            support = {f"milestones/final/{name}": text for name, text in tests.items() if name not in listed}
            fields["files"] = {**support, **fields.get("files", {})}
            tests = {name: tests[name] for name in listed}
        make_case(root, tests=tests, reference=reference or {}, **fields)
        (case,) = codingbench.load(Source(location=str(root), options=options or {}))
        step = msgspec.structs.replace(
            case.steps[0], grading=msgspec.structs.replace(case.steps[0].grading, **grading or {})
        )
        layers = Layers(
            repository="cbrun-tests/judge",
            public=Bundle.of({"environment/shared": ""}),
            hidden=Bundle.of({"tests/final/shared": ""}),
        )
        return msgspec.structs.replace(case, layers=layers, steps=(step,))

    def __call__(self, workspace, case=None, **fields):
        number = next(self.numbers)
        if isinstance(workspace, dict):
            files, workspace = workspace, self.folder / f"app{number}"
            workspace.mkdir()
            Bundle.of(files).write_to(workspace)
        self.out = self.folder / f"out{number}"
        return judge_workspace(case or self.case(**fields), workspace, self.out)

    @property
    def log(self):
        return (self.out / "judge.log").read_text(errors="replace")

    def plainly(self, workspace, tests, command, **fields):
        """The exit status of the usual verifier: copy the tests into the workspace and run the command there."""
        archive = io.BytesIO()
        places = {"app": {**workspace, **tests}, "tests/final": tests}
        Bundle.of({f"{at}/{name}": text for at, files in places.items() for name, text in files.items()}).write_tar(
            archive
        )
        image = ensure(self.case(**fields).image).id
        argv = [
            "docker",
            "run",
            "--rm",
            "-i",
            "--network=none",
            image,
            "bash",
            "-c",
            f"tar xC / && cd /app && {command}",
        ]
        return subprocess.run(argv, input=archive.getvalue(), capture_output=True, timeout=120)


@pytest.fixture
def judge(tmp_path):
    return Judge(tmp_path)
