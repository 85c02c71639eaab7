"""Files as people, Windows and editors save them mean what their authors meant."""

import os
import re
import shutil

import pytest
from support import ROOT, write_files

from cbrun.agents.llm_config import load_llm_config
from cbrun.agents.spec import AgentSpec, load_spec
from cbrun.errors import InputError
from cbrun.runs.request import Request, load_env_file, read_suite

SAVERS = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "careless": lambda text: ("\n\n" + text.rstrip()).encode(),
}


@pytest.fixture(params=SAVERS)
def saved(request, tmp_path):
    return lambda name, text: write_files(tmp_path, {name: SAVERS[request.param](text)}) / name


def test_a_spec_in_yaml(saved):
    text = """name: 2025
run_as: NonRoot
env_passthrough: ACME_KEY
files:
#  - old.py
env: {PYTHON: 3.10, UMASK: 0022, DEBUG: True, SINCE: 2025-01-31}
setup_timeout_sec: 1_200
command: |
  cd /app
  acme
prompt_via: stdin
"""
    assert load_spec(saved("Mine.YML", text)) == AgentSpec(
        name="2025",
        run_as="nonroot",
        env_passthrough=("ACME_KEY",),
        env={"PYTHON": "3.10", "UMASK": "0022", "DEBUG": "True", "SINCE": "2025-01-31"},
        setup_timeout_sec=1200,
        command="cd /app\nacme\n",
        prompt_via="stdin",
    )


def test_a_spec_in_json(saved):
    text = '{\n"name": "café",\n"command": "b",\n"env_passthrough": null,\n"setup_timeout_sec": "30"\n}\n'
    assert load_spec(saved("MINE.JSON", text)) == AgentSpec(name="café", command="b", setup_timeout_sec=30)


def test_a_suite(saved):
    text = """cases: [010, case020]
step_mode: yes
block_github: Off
block_host: gitlab.com
network: Sealed
options: {test-seed: 007}
agents:
  - &first {backend: codex, cli_version: 1.10, label: 1}
  - {<<: *first, label: 2}
repeat:
"""
    suite = read_suite(saved("suite.yaml", text))
    assert (suite.cases, suite.block_host, suite.repeat) == (("010", "case020"), ("gitlab.com",), 1)
    assert (suite.step_mode, suite.block_github, suite.network) == (True, False, "sealed")
    assert suite.options == {"test-seed": "007"}
    assert [(agent.label, agent.cli_version) for agent in suite.agents] == [("1", "1.10"), ("2", "1.10")]


def test_an_env_file(saved, monkeypatch):
    monkeypatch.setattr(os, "environ", {"KEPT": "mine"})
    load_env_file(saved("keys.env", "A=x#y=z  \n# B=old\nexport B = 'two words' # note\nKEPT=\nC=\"ü\"\n"))
    assert os.environ == {"A": "x#y=z", "B": "two words", "KEPT": "mine", "C": "ü"}


def test_an_llm_config(saved):
    config = load_llm_config(saved("llm.json", '{\n"model": "a/b",\n"base_url": null,\n"temperature": "0.5"\n}\n'))
    assert (config.model, config.base_url, config.temperature) == ("a/b", None, 0.5)


def test_a_selection_list(saved):
    path = saved("ids.txt", "case010 \n\n# slow\n\tcase020\n")
    assert Request(select=str(path)).source().ids == ("case010", "case020")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.yaml", "name: a\n# Ren\xe9\n".encode("cp1252"), "a.yaml: byte 13 is not UTF-8 (line 2)"),
        ("a.yaml", "name: a\nname: b\n", 'a.yaml:2: not valid YAML: found duplicate key "name"'),
        ("a.yaml", "name: a\nenv:\n\tA: b\n", "a.yaml:3: not valid YAML"),
        ("a.yaml", "name: a\ncommand: b\nfiles: x.py, y.py\n", 'a.yaml:3: files: Expected "array"'),
        ("a.yaml", "name: a\ncommand: b\nfile:\n", 'a.yaml:3: Object contains unknown field "file". Did you mean "f'),
        ("a.yaml", "name: a\ncommand:\n", 'a.yaml:2: command: Expected "str"'),
        ("a.yaml", "name: !!bool a\n", "a.yaml: not valid YAML"),
        ("a.yaml", "[a, [b]]: c\n", "a.yaml: not valid YAML"),
        ("a.yaml", 'name: a\ncommand: "printf \\0"\n', "a.yaml: command holds a NUL"),
        ("a.json", "\n", "a.json: not valid JSON: the file is empty"),
        ("a.json", '{"name": "a", // mine\n}', "allows no comments (line 1, column 15)"),
        ("a.json", '{"name": "a",\n}', "comma"),
        ("a.json", '{"name": "a", "command": "b", "setup_timeout_sec": NaN}', 'setup_timeout_sec: Expected "float" >'),
        ("a.json", '{"name": "a", "name": "b"}', 'the key "name" stands twice'),
        ("a.json", '{"name": "a", "command": "b", "env": {"PYTHON": 3.10}}', "Put the value in quotes"),
        ("a.json", '{"name": "a", "command": "b", "env": {"PYTHON": 3.0}}', "Put the value in quotes"),
    ],
)
def test_an_ambiguous_spec_is_refused_with_its_cause(tmp_path, name, content, said):
    with pytest.raises(InputError, match=re.escape(said)):
        load_spec(write_files(tmp_path, {name: content}) / name)


@pytest.mark.slow
def test_a_starter_case_as_windows_checks_it_out_gets_the_same_verdicts(cbrun):
    """This one is compiled, and its tests compare the program's output byte for byte."""
    for path in shutil.copytree(ROOT / "cases/case020", cbrun.cases / "case020").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
            path.chmod(0o644)
    cbrun.trial("--backend", "oracle", "--backend", "nop", case="case020", env={"CBRUN_IMAGE_NAMESPACE": "cbrun-crlf"})
    trials = {trial["backend"]: trial for trial in cbrun.trials()}
    assert (trials["oracle"]["outcome"], trials["nop"]["outcome"]) == ("passed", "failed")
    assert trials["oracle"]["tests_passed"] >= 40
    assert trials["nop"]["tests_passed"] == 0
