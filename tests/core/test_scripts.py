"""Dry runs, and shellcheck on every shell template. Run as a program, this file renders them all into a folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import BIN, ROOT, make_case, write_files, write_spec

from cbrun import benchmarks
from cbrun.agents.spec import BUILTIN

BACKENDS = sorted(path.stem for path in BUILTIN.glob("*.yaml"))
PATCH = "diff --git a/t.py b/t.py\n--- a/t.py\n+++ b/t.py\n@@ -1 +1 @@\n-a\n+b\n"
LISTS = dict.fromkeys(["sizes", "pythons", "modules", "distributions", "packages", "programs"], ("1", "a b"))
OUTSIDE_TRIALS = {
    "codingbench/audit.sh.j2": {"tools": "/tools", **LISTS},
    "doctor.sh.j2": {"urls": ["http://localhost:1/v1"]},
    "entrypoint.sh.j2": {"entrypoint": ["/start", "a b"]},
    "judge/try_reflink.sh.j2": {"folder": "/mnt/a b"},
}
"""Values for the templates that no dry run and no export renders."""
TASK = """[environment]
docker_image = "debian:bookworm-slim"
"""
SEPARATE = f"""artifacts = ["/app/out"]
{TASK}[verifier]
environment_mode = "separate"
[[verifier.collect]]
command = "date >/app/out"
"""
STEPS = f"""{TASK}[[steps]]
name = "one"
healthcheck.command = "true"
"""


def datasets(folder):
    """The flags of a made-up data set for each benchmark."""
    make_case(
        folder / "cases", files={"source/denylist.json": {"install_ban": ["a"]}}, runner={"build_command": "make"}
    )
    script = "#!/bin/bash\ntrue\n"
    task = {"instruction.md": "Do it.\n", "solution/solve.sh": script, "tests/test.sh": script}
    write_files(folder / "harbor/live", {"task.toml": TASK, **task})
    write_files(folder / "harbor/separate", {"task.toml": SEPARATE, **task})
    write_files(folder / "harbor/steps", {"task.toml": STEPS})
    write_files(folder / "harbor/steps/steps/one", {**task, "workdir/setup.sh": script})
    row = {"instance_id": "a__b-1", "repo": "pallets/flask", "base_commit": "0" * 40, "problem_statement": "Fix it."}
    row |= {"version": "2.3", "patch": PATCH, "test_patch": PATCH, "FAIL_TO_PASS": ["t.py::a"], "PASS_TO_PASS": []}
    pro = {"fail_to_pass": "['t.py::a']", "pass_to_pass": "[]", "selected_test_files_to_run": '["t.py"]'}
    pro |= {"requirements": "", "interface": "", "before_repo_set_cmd": "git checkout x -- t.py", "dockerhub_tag": "b"}
    harness = {"run_scripts/a__b-1/run_script.sh": script, "run_scripts/a__b-1/parser.py": ""}
    harness |= {f"dockerfiles/{stage}_dockerfile/a__b-1/Dockerfile": "ENV A=b\n" for stage in ("base", "instance")}
    write_files(folder / "harness", harness)
    question = {"task_id": "q", "Question": "Who?", "Level": 1, "Final answer": "Nobody", "file_name": ""}
    rows = {"swe.jsonl": row, "pro.jsonl": row | pro, "gaia/2023/validation/metadata.jsonl": question}
    write_files(folder, {name: json.dumps(value) + "\n" for name, value in rows.items()})
    return {
        "codingbench": ["--cases-root=cases", "--all"],
        "harbor": ["--dataset=harbor"],
        "swebench": ["--dataset=swe.jsonl"],
        "swebench-multimodal": ["--dataset=swe.jsonl"],
        "swebench-pro": ["--dataset=pro.jsonl", "--option=harness=harness"],
        "programbench": ["--n-limit=1", "--enforce-reference-diffs"],
        "gaia": ["--dataset=gaia"],
    }


def render_all(folder):
    """In a process of its own, since cbrun keeps some scripts once it has rendered them."""
    import jinja2

    from cbrun.cli.main import parser_for
    from cbrun.render import render
    from cbrun.scripted.solution import write_commands

    used, rendered = set(), {}
    load, fill = jinja2.Environment.get_template, jinja2.Template.render

    def get_template(self, *args, **options):
        used.add((template := load(self, *args, **options)).name)
        return template

    def keep(self, *args, **values):
        text = fill(self, *args, **values)
        if (self.name or "").endswith(".sh.j2"):
            rendered[text] = self.name
        return text

    def command(name, *words):
        args = parser_for(name, "cbrun").parse_args(words)
        assert args.main(args) == 0

    jinja2.Environment.get_template, jinja2.Template.render = get_template, keep
    spec = write_spec(
        folder, "my-agent {instruction_quoted}", install_script="echo a", setup_script="echo b", run_as="nonroot"
    )
    flags = datasets(folder)
    for name in benchmarks.NAMES:
        agents = [f"--backend={each}" for each in (BACKENDS if name == "codingbench" else ["claude-code"])]
        command("run", f"--benchmark={name}", *flags[name], *agents, "--dry-run", f"--out=out/{name}")
    command("run", "--case=case050", "--step-mode", f"--agent-spec={spec}", "--dry-run", "--out=out/steps")
    command("export", "harbor", "--cases-root=cases", "--case=case800", "--out=exported")
    write_commands(folder / "cases/case800/milestones/gt/code")
    for name, values in OUTSIDE_TRIALS.items():
        render(name, **values)
    write_files(folder, {"rendered.json": {"used": sorted(used), "scripts": rendered}})


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    """Docker is not on PATH, and there is no key."""
    folder = tmp_path_factory.mktemp("rendered")
    (folder / "bash").symlink_to(shutil.which("bash"))
    env = {**os.environ, "PATH": str(folder), "PYTHONPATH": str(ROOT / "tests")}
    subprocess.run([sys.executable, __file__], cwd=folder, env=env, check=True)
    return folder


def test_every_shell_template_is_rendered_and_passes_shellcheck(rendered):
    found = json.loads((rendered / "rendered.json").read_text())
    templates = {path.relative_to(ROOT / "templates").as_posix() for path in (ROOT / "templates").rglob("*.sh.j2")}
    assert templates and not templates - set(found["used"]), "reach these from a dry run, or add them to OUTSIDE_TRIALS"

    scripts = {path.read_text(): path.name for path in (rendered / "out").rglob("scripts/**/*.sh")} | found["scripts"]
    named = {
        f"{number}-{name.replace('/', '-')}": text if text.startswith("#!") else f"# shellcheck shell=bash\n{text}"
        for number, (text, name) in enumerate(scripts.items())
    }
    done = subprocess.run(["shellcheck", *named], cwd=write_files(rendered / "all", named), capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_a_dry_run_writes_each_agents_scripts_and_no_record(rendered):
    out = rendered / "out"
    cells = {path.name.split("-")[0]: path / "dry-run" for path in (out / "codingbench/case800").iterdir()}
    assert len(cells) == len(BACKENDS)
    for folder in cells.values():
        assert "Add two numbers." in (folder / "instruction.md").read_text()
        assert {"replay.sh", "solve.sh", "judge.sh", "agent.Dockerfile"} <= {
            path.name for path in folder.glob("scripts/*")
        }
    assert all(list((out / name).rglob("replay.sh")) for name in benchmarks.NAMES)
    assert len(list((out / "steps").rglob("replay.sh"))) == 4
    assert not [path for path in out.rglob("*.json") if path.name in ("run.json", "summary.json", "trial.json")]


def test_a_dry_run_shows_which_clis_are_copied_and_which_are_mounted(rendered):
    def text(pattern):
        return next((rendered / "out").glob(pattern)).read_text()

    dockerfile = text("codingbench/*/openhands*/dry-run/scripts/agent.Dockerfile")
    assert "codex" in dockerfile and "openhands" not in dockerfile
    assert "src=cbrun-openhands" in text("codingbench/*/openhands*/dry-run/scripts/replay.sh")
    assert "src=cbrun-codex" not in text("codingbench/*/codex*/dry-run/scripts/replay.sh")
    assert "src=cbrun-claude" in text("swebench/*/claude-code*/dry-run/scripts/replay.sh")


def test_a_dry_run_prints_its_folders_holds_no_key_and_overwrites_nothing(cbrun):
    key = "sk-made-up-4711-0815"
    env = {"PATH": str(BIN), "OPENAI_API_KEY": key}
    first, second = (Path(cbrun("--case=case000", "--dry-run", "--out=out", env=env).stdout.strip()) for _ in range(2))
    assert (first.parent.name, second.parent.name) == ("dry-run", "dry-run-2")
    assert "--env=OPENAI_API_KEY" in (cbrun.folder / first / "replay.sh").read_text()
    assert not [path for path in cbrun.out.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]


if __name__ == "__main__":
    render_all(Path.cwd())
