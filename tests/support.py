"""Running the real commands, and making small cases and specs."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
PYTHON_INSTALL = "apt-get update -qq && apt-get install -y -qq --no-install-recommends python3 python3-pytest"

ADD = "def add(a, b):\n    return a + b\n"
ADD_TESTS = """from calc import add


def test_small():
    assert add(1, 2) == 3


def test_negative():
    assert add(-1, -2) == -3
"""
SOLVE = "printf 'def add(a, b):\\n    return a + b\\n' > /app/calc.py"
"""Shell that solves the default case."""


def write_files(folder, contents):
    """Values are text, bytes, or data to be saved as JSON."""
    for name, content in contents.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def make_case(
    root,
    case_id="case800",
    *,
    tests=None,
    reference=None,
    command="python3 -m pytest {test_files}",
    install=PYTHON_INSTALL,
    prd="# Calc\n\nAdd two numbers.\n",
    runner=None,
    test_manifest=None,
    files=None,
):
    """A case in the published layout. `tests` are under milestones/final; `reference={}` leaves that out."""
    tests = {"tests/F01_add.py": ADD_TESTS} if tests is None else tests
    reference = {"calc.py": ADD} if reference is None else reference
    commands = {"install_command": install, "build_command": ""}
    manifest = {"schema_version": 3, "step": "final", "workdir": ".", "test_files": list(tests)}
    return write_files(
        Path(root) / case_id,
        {
            "public/Full_PRD.md": prd,
            "public/Interface_Contract.md": "# Contract\n\n`/app/calc.py` defines `add(a, b)`.\n",
            "source/manifest.json": {
                "schema_version": 3,
                "case_id": case_id,
                "runner": {**commands, "language_label": "Python", "test_command_template": command, **(runner or {})},
            },
            "source/recipe.lock.json": {"schema_version": 1, "base_image": "debian:bookworm-slim", "runner": commands},
            "milestones/final/test_manifest.json": {
                **manifest,
                "test_command": command.replace("{test_files}", " ".join(tests)),
                **(test_manifest or {}),
            },
            **{f"milestones/final/{name}": text for name, text in tests.items()},
            **{f"milestones/gt/code/{name}": text for name, text in reference.items()},
            **(files or {}),
        },
    )


def write_spec(folder, command, name="mine", **fields):
    write_files(folder, {f"{name}.json": {"name": name, "command": command, **fields}})
    return Path(folder) / f"{name}.json"


def docker(*args):
    return subprocess.run(["docker", *args], capture_output=True, text=True, check=True).stdout


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


class Cbrun:
    """The installed commands, run in a test's own folder, where `cases/` is the cases root and `out/` the run."""

    def __init__(self, folder):
        self.folder, self.cases, self.out = folder, folder / "cases", folder / "out"

    def start(self, *args, env=None, program="cbrun", **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        argv = [BIN / program, *map(str, args)]
        return subprocess.Popen(argv, cwd=self.folder, env={**os.environ, **(env or {})}, text=True, **options)

    def __call__(self, *args, env=None, status=0, program="cbrun", timeout=900):
        """Run to the end, and require the exit status (None is any) and no traceback."""
        with self.start(*args, env=env, program=program) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert "Traceback (most recent call last)" not in err, err
        assert status in (None, process.returncode), f"exit status {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def judge(self, *args, **options):
        return self(*args, program="cbrun-judge", **options)

    def trial(self, *args, case="case800", **options):
        """Run a case of `cases/` (the default one is made if it is missing) and return the newest record."""
        if not (self.cases / case).exists():
            make_case(self.cases, case)
        self("--cases-root", self.cases, "--case", case, "--out", self.out, *args, **options)
        return self.trials()[-1]

    def agent(self, command, *args, case="case800", env=None, status=0, settings=None, **fields):
        """Run one trial of a custom agent. `env` is cbrun's environment, and `settings` the spec's `env`."""
        spec = write_spec(self.folder, command, **fields, **({"env": settings} if settings else {}))
        return self.trial("--agent-spec", spec, *args, case=case, env=env, status=status)

    def trials(self, out=None):
        return json.loads(((out or self.out) / "summary.json").read_text())["trials"]

    def text(self, trial, name):
        return (self.out / trial["dir"] / name).read_text(errors="replace")

    def report(self, trial):
        return json.loads(self.text(trial, "final_report.json"))

    def leftovers(self):
        """The containers and volumes that the run still has."""
        label = f"label=cbrun.run={json.loads((self.out / 'run.json').read_text())['run_id']}"
        return (docker("ps", "-aq", "--filter", label) + docker("volume", "ls", "-q", "--filter", label)).split()
