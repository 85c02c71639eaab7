"""Suite files and flags: what they mean, and what is refused before anything is spent."""

import os
import re

import pytest
from support import ROOT, write_files

from cbrun.cli import options
from cbrun.cli.main import parser_for
from cbrun.errors import InputError
from cbrun.runs.request import AgentEntry, load_env_file, read_suite

EXAMPLE = ROOT / "suite.example.yaml"
HEAD = "# A comment.\ncases: [case000]\nagents:\n  - backend: nop\n"


def parse(*words):
    return parser_for("run", "cbrun").parse_args([str(word) for word in words])


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("repeats: 2\n", 5, 'Did you mean "repeat"?'),
        ("jobs: 0\n", 5, "jobs"),
        ("max_cost_usd: lots\n", 5, "max_cost_usd"),
        ("network: seeled\n", 5, 'Did you mean "sealed"?'),
        ("benchmark: harbour\n", 5, 'Did you mean "harbor"?'),
        ("cases: all\n", 5, "duplicate"),
        ("\tjobs: 2\n", 5, "not valid YAML"),
        ("  - backend: codex\n    modle: x\n", 6, 'Did you mean "model"?'),
        ("  - label: x\n    backend: kodex\n", 6, 'Did you mean "codex"?'),
        ("  - label: x\n", 5, 'either "backend" or "spec"'),
        ("    label: x\n  - backend: oracle\n    label: x\n", 7, "an earlier agent"),
        ("  - backend: codex\n    key_env: sk-made-up-0123456789\n", 6, "not the key"),
        ("  - backend: codex\n    base_url: http://me:sk-made-up@localhost/v1\n", 6, "no password"),
        ("  - backend: codex\n    reasoning_effort: hihg\n", 5, 'Did you mean "high"?'),
        ("  - spec: missing.json\n", 5, "missing.json"),
        (f"  - spec: {ROOT}/agents/echo.json\n    reasoning_effort: low\n", 5, "cannot take a reasoning effort"),
    ],
)
@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_fault_is_given_with_its_line(tmp_path, text, line, said, saved):
    write_files(tmp_path, {"suite.yaml": saved(HEAD + text)})
    args = parse("--suite", tmp_path / "suite.yaml", "--out", tmp_path / "out", "--dry-run")
    with pytest.raises(InputError) as caught:
        args.main(args)
    message = str(caught.value)
    assert f"suite.yaml:{line}: " in message and said in message and "sk-made-up" not in message
    assert not (tmp_path / "out").exists()


def test_the_example_runs_from_any_folder_and_its_comments_are_true_settings(cbrun):
    done = cbrun("--suite", EXAMPLE, "--out", cbrun.out, "--dry-run")
    assert len(done.stdout.splitlines()) == 4
    write_files(cbrun.folder, {"all.yaml": re.sub(r"(?m)^( *)# (?=[- ]*[a-z_]+: )", r"\1", EXAMPLE.read_text())})
    request = read_suite(cbrun.folder / "all.yaml")
    assert (request.max_cost_usd, request.agents[3].key_env, request.agents[2].jobs) == (50, "TEAM_KEY", 2)


def test_flags_override_the_file():
    def request(*words):
        return options.request_from(parse("--suite", EXAMPLE, *words))

    assert (request().repeat, request().out) == (2, str(ROOT / "benchmark/output/example"))
    changed = request("--repeat", 5, "--case", "case020", "--backend", "nop")
    assert (changed.repeat, changed.cases, changed.agents) == (5, ("case020",), (AgentEntry(backend="nop"),))
    assert request("--model", "other").agents[1].model == "other"


@pytest.mark.parametrize(
    "words", ["--jobs 0", "--repeat 0", "--retries -1", "--max-cost-usd -1", "--max-cost-usd nan", "--network x"]
)
def test_a_flag_out_of_range_is_named(words):
    with pytest.raises(InputError, match=f"^{words.split()[0]}: "):
        options.request_from(parse("--all", *words.split()))


@pytest.mark.parametrize("line", ["KEY=${OTHER}", "export KEY=$OTHER", '$env:KEY="x"', "KEY=a\0b", "KEY", "KEY x"])
def test_a_line_of_an_env_file_that_would_be_misread_is_refused(tmp_path, monkeypatch, line):
    monkeypatch.setenv("LITERAL", "")
    write_files(tmp_path, {"my.env": f"LITERAL='${{kept}}'\n\n{line}\n"})
    with pytest.raises(InputError, match=r"my\.env:3: "):
        load_env_file(tmp_path / "my.env")
    assert os.environ["LITERAL"] == "${kept}"
