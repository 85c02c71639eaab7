"""The habits of a good command, and one clear message for bad input."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest
from support import ROOT, make_case, write_files

from cbrun import __version__
from cbrun.cli.main import COMMANDS, parser_for

ORACLE = ("--case", "case000", "--backend", "oracle")
SPEC = ("--case", "case000", "--agent-spec", "mine.json", "--model", "a/b")
BAD_INPUT = {
    "unknown case": (("--case", "case01"), {}, ['no case "case01"', 'Did you mean "case0']),
    "no case": (("--backend", "oracle"), {}, ["--case ID", "--all"]),
    "mistyped command": (("reprot", "out"), {}, ['Did you mean "report"?']),
    "mistyped flag": (("--all", "--bakend=nop"), {}, ['Did you mean "--backend"?']),
    "mistyped backend": (("--all", "--backend", "claude"), {}, ['Did you mean "claude-code"?']),
    "mistyped benchmark": (("--benchmark", "swe-bench"), {}, ['Did you mean "swebench"?']),
    "mistyped mode": ((*ORACLE, "--network", "seald"), {}, ["--network", 'Did you mean "sealed"?']),
    "impossible number": ((*ORACLE, "--jobs", "0"), {}, ["--jobs", ">= 1"]),
    "unwritable out": ((*ORACLE, "--dry-run", "--out", "file/out"), {"file": ""}, ["file/out", "Not a directory"]),
    "no spec": (SPEC, {}, ["mine.json", "No such file"]),
    "broken JSON": (SPEC, {"mine.json": '{\n"name": "a"\n"command": "b"}'}, ["mine.json: not valid JSON", "line 3"]),
    "unknown field": (
        SPEC,
        {"mine.json": {"name": "a", "command": "b", "setup_scirpt": "c"}},
        ["mine.json", '"setup_scirpt"', 'Did you mean "setup_script"?'],
    ),
    "missing field": (SPEC, {"mine.json": {"name": "a"}}, ["mine.json", 'missing required field "command"']),
    "misspelt placeholder": (
        SPEC,
        {"mine.json": {"name": "a", "command": "cat {instructions_quoted}"}},
        ["mine.json: command", "Did you mean {instruction_quoted}?"],
    ),
    "unclosed quote": (SPEC, {"mine.json": {"name": "a", "command": "echo 'b"}}, ["mine.json: command is not valid"]),
    "missing key": (("--case", "case000", "--backend", "codex"), {}, ["codex", "OPENAI_API_KEY"]),
    "no run folder": (("report", "nowhere"), {}, ["nowhere is not a run folder"]),
}


@pytest.fixture
def no_engine(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}


@pytest.mark.parametrize(("args", "contents", "said"), BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_input_gets_one_message_before_docker_is_needed(cbrun, no_engine, args, contents, said):
    write_files(cbrun.folder, contents)
    done = cbrun(*args, env=no_engine, status=2)
    (message,) = re.findall(r"^cbrun: .*", done.stderr, re.MULTILINE)
    assert [part for part in said if part not in message] == [], message
    assert done.stdout == ""
    assert not list(cbrun.folder.rglob("run.json"))


def test_a_cases_broken_manifest_is_named(cbrun):
    make_case(cbrun.cases, files={"source/manifest.json": '{"runner": {},}'})
    said = cbrun("--cases-root", "cases", "--case", "case800", "--backend", "nop", status=2).stderr
    assert "case800/source/manifest.json: not valid JSON" in said


@pytest.mark.slow
def test_a_missing_engine_is_named_and_verbose_shows_the_docker_command(cbrun, no_engine):
    said = cbrun(*ORACLE, "-v", env=no_engine, status=2).stderr
    assert re.search(r"^docker info ", said, re.MULTILINE)
    assert "cbrun: no Docker engine answers. Start Docker" in said


def test_a_missing_docker_client_is_named(cbrun):
    assert "docker is not on PATH. Install Docker" in cbrun(*ORACLE, env={"PATH": str(cbrun.folder)}, status=2).stderr


@pytest.mark.parametrize("command", ["run", "judge", *COMMANDS])
def test_help_has_an_example(command):
    assert re.search(r"^examples?:\n  cbrun", parser_for(command, command).format_help(), re.MULTILINE | re.IGNORECASE)


@pytest.mark.parametrize("program", ["cbrun", "cbrun-judge"])
def test_version_and_help(cbrun, program):
    assert cbrun("--version", program=program).stdout == f"cbrun {__version__}\n"
    assert cbrun(program=program).stdout.startswith(f"usage: {program} ")


def test_bash_completes_commands_flags_and_backends(cbrun):
    (cbrun.folder / "completion").write_text(cbrun("completion", "bash").stdout)
    script = """
        source ./completion
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        read -ra registered < <(complete -p "$1")
        "${registered[-2]}"
        echo "${COMPREPLY[@]}"
    """

    def completed(line):
        argv = ["bash", "-c", script, "-", *line.split()]
        return subprocess.run(argv, cwd=cbrun.folder, capture_output=True, text=True).stdout.split()

    assert completed("cbrun rep") == ["report"]
    assert completed("cbrun --dry") == ["--dry-run"]
    assert completed("cbrun --backend cla") == ["claude-code"]
    assert completed("cbrun report --pub") == ["--public"]
    assert completed("cbrun-judge --expect") == ["--expect-reward"]


@pytest.mark.slow
def test_no_color_keeps_colour_off_a_terminal(cbrun):
    make_case(cbrun.cases)
    ours, theirs = pty.openpty()
    args, shown = ("--cases-root", "cases", "--case", "case800", "--backend", "oracle"), b""
    with cbrun.start(*args, env={"NO_COLOR": "1", "TERM": "xterm-256color"}, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert b"\x1b[" in shown
    assert not re.search(rb"\x1b\[(\d+;)*([349][0-8]|10[0-7])(;\d+)*m", shown)


def test_make_smoke_finds_a_copied_example_and_git_ignores_the_copy(tmp_path):
    write_files(tmp_path, {name: (ROOT / name).read_text() for name in ("Makefile", ".gitignore")})
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    for backend in ("codex", "claude-code", "opencode"):
        copy = f"agents/{backend}.env"
        write_files(tmp_path, {copy: (ROOT / f"{copy}.example").read_text()})
        planned = subprocess.check_output(["make", "--dry-run", "smoke", f"BACKEND={backend}"], cwd=tmp_path, text=True)
        assert f"--backend {backend}" in planned and "--env-file" in planned
        subprocess.run(["git", "check-ignore", "--quiet", copy], cwd=tmp_path, check=True)


def test_accents_survive_a_locale_that_is_not_utf8(cbrun):
    make_case(cbrun.cases, prd="# Café\n")
    write_files(cbrun.folder, {"mine.yaml": "name: é\ncommand: echo é\n"})
    args = ("--cases-root", "cases", "--case", "case800", "--agent-spec", "mine.yaml", "--dry-run")
    scripts = cbrun.folder / cbrun(*args, env={"LC_ALL": "C", "PYTHONUTF8": "0"}, timeout=60).stdout.strip()
    assert "echo é" in (scripts / "solve.sh").read_text()
    assert "# Café" in (scripts.parent / "instruction.md").read_text()


def test_setup_mends_the_links_of_a_windows_checkout(tmp_path):
    root, names = tmp_path.resolve() / "my checkout", ("cases", "dockerfiles", "templates")
    write_files(root, {"bin/setup": (ROOT / "bin/setup").read_text(), ".venv/.base": str(root)})
    write_files(root, {f"cbrun/{name}": f"../{name}" for name in names} | {f"{name}/file": name for name in names})
    subprocess.run(["bash", root / "bin/setup", "venv"], check=True)
    assert tuple((root / "cbrun" / name / "file").read_text() for name in names) == names
