"""Reading case folders. No Docker."""

import json
import pickle
import re
import shlex
import subprocess
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ADD, ADD_TESTS, make_case, write_files

from cbrun.benchmarks import load
from cbrun.benchmarks.codingbench.command import judged_command, leading_variables
from cbrun.case import BrokenCase, Case, Source
from cbrun.errors import InputError
from cbrun.files import PACKAGE
from cbrun.judge import grading
from cbrun.render import render

SUITE = "milestones/final/test_manifest.json"


def loaded(case, **flags):
    (found,) = load(Source(location=str(case.parent), ids=(case.name,), **flags))
    return found


def paths(bundle):
    return {entry.path for entry in bundle.entries if entry.content is not None or entry.link}


def prompt(step, inline=True):
    given = {"time_limit": "2 hours", "network": "guarded", "blocks_github": True, "inline": inline}
    return render(step.prompt.template, **step.prompt.values, **given)


def edit(path, **changes):
    path.write_text(json.dumps({k: v for k, v in (json.loads(path.read_text()) | changes).items() if v is not ...}))


@pytest.fixture
def suites(monkeypatch):
    """What the loader hands to the judge."""
    seen, real = [], grading.suite_grading
    monkeypatch.setattr(grading, "suite_grading", lambda suite: seen.append(suite) or real(suite))
    return seen


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"test_manifest": {"test_files": ["tests/gone.py"]}}, r"test_manifest.json: test_files\[0\].*gone.py"),
        ({"test_manifest": {"test_files": "tests/F01_add.py"}}, "test_manifest.json: test_files: Expected"),
        ({"test_manifest": {"test_files": []}}, "test_manifest.json: test_files: "),
        ({"test_manifest": {"test_files": ["../gt/code/calc.py"]}}, r"test_files\[0\].*leaves its folder"),
        ({"test_manifest": {"test_files": ["..\\gt\\code\\calc.py"]}}, r"test_files\[0\].*leaves its folder"),
        ({"test_manifest": {"support_files": ["/elsewhere"]}}, r"support_files\[0\].*leaves its folder"),
        ({"test_manifest": {"workdir": "a/../.."}}, "test_manifest.json: workdir.*leaves its folder"),
        ({"test_manifest": {"test_command": None}}, 'test_manifest.json: .*missing.*"test_command"'),
        ({"test_manifest": {"test_command": "pytest\0"}}, "test_manifest.json: test_command: "),
        ({"test_manifest": {"judge_timeout_sec": "soon"}}, "test_manifest.json: judge_timeout_sec: "),
        ({"test_manifest": {"judge_substrates": ["cowfs"]}}, 'judge_substrates.*Did you mean "cow_fs"'),
        ({"test_manifest": {"suite_wall_measured_on": {"arch": "a b"}}}, "suite_wall_measured_on.arch: "),
        ({"runner": {"judge_bans": "socket,subproces"}}, 'manifest.json: runner.judge_bans.*Did you mean "subprocess"'),
        ({"runner": {"workdir": 3}}, "manifest.json: runner.workdir: Expected"),
        ({"runner": {"build_command": "\ud800"}}, "manifest.json: "),
        ({"files": {"source/manifest.json": "{"}}, "manifest.json: not valid JSON"),
        ({"files": {"source/manifest.json": "[]"}}, "manifest.json: Expected"),
        ({"files": {"source/denylist.json": {"import_ban": "x"}}}, "denylist.json: import_ban: "),
        (
            {"files": {"source/recipe.lock.json": {"schema_version": 1, "base_image": "a b", "runner": {}}}},
            "base_image",
        ),
        (
            {"files": {"source/recipe.lock.json": {"schema_version": 9, "base_image": "a", "runner": {}}}},
            "schema_version",
        ),
        ({"prd": " \n"}, "Full_PRD.md: the file is empty"),
        ({"prd": b"caf\xe9 au lait"}, "Full_PRD.md: byte 3 is not UTF-8"),
    ],
)
def test_a_fault_names_its_file_and_key_and_spares_the_other_cases(tmp_path, changes, said):
    make_case(tmp_path, "bad", **changes)
    make_case(tmp_path, "good")
    bad, good = load(Source(location=str(tmp_path)))
    assert isinstance(bad, BrokenCase) and re.search(said, bad.reason), bad
    assert isinstance(good, Case)


@pytest.mark.parametrize(
    "name", ["source/manifest.json", "source/recipe.lock.json", "public/Interface_Contract.md", SUITE]
)
def test_a_case_without_a_required_file_is_reported_not_dropped(tmp_path, name):
    (make_case(tmp_path) / name).unlink()
    (case,) = load(Source(location=str(tmp_path)))
    assert f"{name}: the file is missing" in case.reason


def test_drafts_and_other_folders_are_not_cases(tmp_path):
    case = make_case(tmp_path)
    make_case(tmp_path, "_draft")
    write_files(tmp_path, {"notes/a.md": "", "README.md": ""})
    assert [each.id for each in load(Source(location=str(tmp_path)))] == ["case800"]
    with pytest.raises(InputError, match="is one case"):
        load(Source(location=str(case)))


@pytest.mark.parametrize(
    "name",
    ["public/Full_PRD.md", "milestones/final/tests/F01_add.py", "milestones/final/tests/extra", "source/env", "public"],
)
def test_a_link_out_of_the_case_is_refused(tmp_path, name):
    case = make_case(tmp_path / "cases", files={"source/env/a": "", "milestones/final/tests/extra": ""})
    (case / name).rename(tmp_path / "outside")
    (case / name).symlink_to(tmp_path / "outside")
    assert "a link leads out of the case's folder" in loaded(case).reason


def test_links_within_a_case_work_and_the_case_may_be_a_link_itself(tmp_path):
    case = make_case(tmp_path / "real", files={"common/helper.py": "X = 1\n"})
    (case / "milestones/final/tests/helper.py").symlink_to("../../../common/helper.py")
    (case / "milestones/final/tests/same.py").symlink_to("helper.py")
    (tmp_path / "linked").symlink_to(case)
    entries = {entry.path: entry for entry in loaded(tmp_path / "linked").layers.hidden.entries}
    assert entries["tests/final/tests/helper.py"].content == b"X = 1\n"
    assert entries["tests/final/tests/same.py"].link == "helper.py"


def test_a_windows_checkout_is_the_same_case(tmp_path):
    more = {"source/env/install.sh": "true\ntrue\n", "source/denylist.json": {"import_ban": ["x"]}}
    clean, windows = (make_case(tmp_path / name, files=more) for name in ("clean", "windows"))
    for path in (path for path in windows.rglob("*") if path.is_file()):
        mark = b"" if path.suffix == ".py" else b"\xef\xbb\xbf"
        path.write_bytes(mark + path.read_bytes().replace(b"\n", b"\r\n"))
    (windows / "public/Full_PRD.md").rename(windows / "public/full_prd.MD")
    (windows / "source").rename(windows / "Source")
    assert loaded(windows).hashes() == loaded(clean).hashes()


def test_test_files_may_differ_in_letter_case_and_slashes(tmp_path, suites):
    loaded(make_case(tmp_path, test_manifest={"test_files": ["Tests\\f01_add.py"]}))
    assert suites[0].command == "python3 -m pytest /tests/final/tests/F01_add.py"


def test_old_key_spellings_and_both_forms_of_groups_are_read(tmp_path, suites):
    case = make_case(
        tmp_path, test_manifest={"test_count": 2, "suite_wall_seconds": 400, "execution_groups": {"F": []}}
    )
    runner = {"test_command": "pytest", "language": "Go", "judge_bans": "Socket, subprocess", "docker_gpus": "all"}
    edit(case / "source/manifest.json", runner=runner | {"build_command": ":", "install_command": None})
    found = loaded(case, options={"original-runner": "1", "test-seed": "7"})
    (suite,) = suites
    assert (found.tags["language"], found.limits.gpus) == ("Go", "all")
    assert (suite.expected_test_count, suite.timeout_sec, suite.judge_bans) == (2, 800, ("socket", "subprocess"))
    assert (suite.original_runner, suite.test_seed) == (True, "7")
    assert "python3-pytest" in found.image.dockerfile, "the lock's install_command is the default"
    assert "Build with" not in prompt(found.steps[0])


def test_task_toml_holds_any_command(tmp_path, suites):
    build = 'echo "a\\b" \x7f é\n\tmake'
    loaded(make_case(tmp_path, runner={"build_command": build}))
    assert tomllib.loads(suites[0].task_toml)["metadata"]["runner"]["build_command"] == build


def test_a_sensitive_term_refuses_the_case_only_as_a_whole_word(tmp_path):
    case = make_case(tmp_path, prd="# Calc\n\nLike ACME-sum, but not subtotal.\n")
    edit(case / "source/manifest.json", sensitive_terms=["total", "acme-sum"])
    assert re.search(r'Full_PRD.md:3: "acme-sum".*--allow-leakage', loaded(case).reason)
    assert isinstance(loaded(case, allow_leakage=True), Case)


def test_the_denylist_is_optional_and_can_be_turned_off(tmp_path):
    case = make_case(tmp_path, files={"source/denylist.json": {"install_ban": ["acme"], "import_ban": ["acme"]}})
    assert loaded(case).denylist.import_ban == ("acme",)
    assert loaded(case, enforce_denylist=False).denylist is None
    (case / "source/denylist.json").write_text("\n")
    assert loaded(case).denylist is None


def test_the_prompt_gives_the_rules_and_nothing_hidden(tmp_path):
    case = make_case(
        tmp_path,
        prd="Add {{ two }} numbers.",
        command="PYTHONPATH=src MODE='a b' ONLY=tests/F01_add.py python3 -m pytest {test_files}",
        runner={"build_command": "make all"},
        test_manifest={"workdir": "pkg"},
        files={"source/denylist.json": {"import_ban": ["upstream_name"]}, "public/Hardware_Requirements.md": "2 cores"},
    )
    (step,) = loaded(case).steps
    text, short = prompt(step), prompt(step, inline=False)
    for told in ("2 hours", "make all", "PYTHONPATH=src MODE='a b'", "/app/pkg", "no network", "/prd/Full_PRD.md"):
        assert told in text and told in short
    assert "Add {{ two }} numbers." in text and "add(a, b)" in text and "two }}" not in short
    assert not re.search("F01|upstream_name|test_small", text)
    assert "environment/Hardware_Requirements.md" in paths(step.files)


def test_cases_with_one_recipe_have_one_image_and_it_holds_nothing_of_them(tmp_path):
    one, two = loaded(make_case(tmp_path, "one")), loaded(make_case(tmp_path, "two", prd="Other."))
    assert one.hashes()["environment"] == two.hashes()["environment"]
    assert not one.image.context
    assert one.hashes()["environment"] != loaded(make_case(tmp_path, "three", install="echo")).hashes()["environment"]
    assert pickle.loads(pickle.dumps(one)).hashes() == one.hashes()


def test_a_measured_architecture_pins_the_images(tmp_path):
    case = make_case(tmp_path, test_manifest={"suite_wall_measured_on": {"arch": "aarch64", "os": "Linux"}})
    edit(case / "source/recipe.lock.json", base_image="codingbench-base/ubuntu:24.04")
    image = loaded(case).image
    base = image.parents["BASE"]
    assert (base.prefer, base.parents["BASE"].name) == ("codingbench-base/ubuntu:24.04", "ubuntu:24.04")
    assert {image.platform, base.platform, base.parents["BASE"].platform} == {"linux/arm64"}


def test_image_names(tmp_path, monkeypatch):
    assert loaded(PACKAGE / "cases/case010").layers.repository == "cbrun-starter/case010"
    assert loaded(make_case(tmp_path, "case010")).layers.repository == "codingbench-benchmark/case010"
    odd = {loaded(make_case(tmp_path, name)).layers.repository for name in ("My Case", "my_Case!", "é", "a-" * 99)}
    assert len(odd) == 4 and all(re.fullmatch(r"codingbench-benchmark/[a-z0-9]+(-[a-z0-9]+)*", name) for name in odd)
    monkeypatch.setenv("CBRUN_IMAGE_NAMESPACE", "mine")
    monkeypatch.setenv("CBRUN_IMAGE_PREFIX", "registry.example:5000/")
    assert loaded(tmp_path / "case010").layers.repository == "registry.example:5000/mine/case010"


def step_files(number, prd, *, code=True):
    home = f"milestones/step_{number}"
    return {
        f"{home}/Full_PRD.md": prd,
        f"{home}/Interface_Contract.md": "`calc.add`",
        f"{home}/test_manifest.json": {"test_files": ["tests/S.py"], "test_command": "python3 -m pytest tests/S.py"},
        f"{home}/tests/S.py": ADD_TESTS,
        **({f"{home}/code/calc.py": f"# {prd}\n{ADD}"} if code else {}),
    }


def test_a_step_sees_only_its_own_specification(tmp_path, suites):
    steps = step_files(10, "TENTH") | step_files(2, "SECOND", code=False)
    case = make_case(tmp_path, prd="WHOLE", reference={}, files=steps)
    found = loaded(case, step_mode=True)
    second, tenth, gate = found.steps
    assert [step.name for step in found.steps] == ["step_2", "step_10", "final"]
    shown = prompt(second) + "".join(e.read().decode() for e in (second.files + found.layers.public).entries)
    assert "SECOND" in shown and "TENTH" not in shown and "WHOLE" not in shown
    assert found.layers.repository != loaded(case).layers.repository, "a published image holds the whole PRD"
    assert (gate.prompt, tenth.min_reward) == (None, {"reward": 1})
    assert paths(suites[1].files) == {"tests/final/test_manifest.json", "tests/final/tests/S.py"}
    assert [suite.has_reference for suite in suites[:3]] == [False, True, True]
    assert all(b"TENTH" in step.reference.files.entries[-1].read() for step in found.steps)


def test_step_mode_leaves_a_case_without_steps_as_it_is(tmp_path):
    case = make_case(tmp_path)
    assert loaded(case, step_mode=True).hashes() == loaded(case).hashes()


def test_stray_logs_are_not_tests_but_a_fixture_may_be_a_log(tmp_path):
    case = make_case(tmp_path, files={"milestones/final/run.log": "", "milestones/final/tests/sample.log": ""})
    assert {path for path in paths(loaded(case).layers.hidden) if "log" in path} == {"tests/final/tests/sample.log"}


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("pytest tests/a.py tests/b.py -v", "pytest A B -v"),
        ("pytest tests/b.py './tests/a.py'", "pytest A B"),
        ("pytest tests/a.py", "pytest A B"),
        ("pytest -q", "pytest -q A B"),
        ("pytest -q tests/", "pytest -q A B"),
        ("pytest {test_files} | tee log", "pytest A B | tee log"),
        ("pytest {test_files} tests/a.py", "pytest A B "),
        ("pytest /tests/final/tests/a.py", "pytest A B"),
        ("pytest tests/a.py::one tests/b.py", "pytest A::one B"),
        ("pytest tests/a.py --deselect tests/b.py::x", "pytest A B --deselect tests/b.py::x"),
        ("pytest --ignore=my/tests/a.py tests/a.pyc", "pytest --ignore=my/tests/a.py tests/a.pyc A B"),
        ("sh tests/a.py && sh tests/b.py", "sh A && sh B"),
        ("bash -c 'cd x && pytest tests/a.py tests/b.py'", "bash -c 'cd x && pytest A B'"),
        ("python3 -m unittest discover -s {test_dir}", "python3 -m unittest discover -s /tests/final/tests"),
        ("python3 -m unittest discover -s tests -v", "python3 -m unittest discover -s /tests/final/tests -v"),
    ],
)
def test_the_command_gets_the_hidden_files_paths(typed, run):
    expected = run.replace("A", "/tests/final/tests/a.py").replace("B", "/tests/final/tests/b.py")
    assert judged_command(typed, {name: name for name in ("tests/a.py", "tests/b.py")}) == expected


@given(st.lists(st.text("ab '\"$;*{}é\\", min_size=1).map("tests/{}x".format), min_size=1, max_size=4, unique=True))
def test_any_file_name_reaches_the_runner_as_one_word(names):
    command = judged_command("run {test_files}", {name: name for name in names})
    assert shlex.split(command) == ["run", *(f"/tests/final/{name}" for name in names)]


@given(st.dictionaries(st.sampled_from(["A", "b_1", "PATH"]), st.text("a '\"$;=\\")))
def test_leading_variables_are_found_as_typed(variables):
    typed = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    assert leading_variables(" ".join([*typed, "pytest", "LATE=1", "x"])) == typed


def test_rendered_scripts_pass_shellcheck(tmp_path):
    case = loaded(
        make_case(
            tmp_path,
            runner={"build_command": "echo $HOME"},
            files={"source/denylist.json": {"install_ban": ["a", "@b/c"]}},
        )
    )
    lists = dict.fromkeys(["sizes", "pythons", "modules", "distributions", "packages", "programs"], ("1", "a"))
    audit = render("codingbench/audit.sh.j2", tools="/tools", **lists)
    for script in (case.steps[0].reference.command.script, case.image.context.entries[0].read().decode(), audit):
        linted = subprocess.run(["shellcheck", "-"], input=script, capture_output=True, text=True)
        assert linted.returncode == 0, linted.stdout


def test_list_marks_starters_and_broken_cases(cbrun):
    assert re.search(r"(?m)^case010 .*yes +starter$", cbrun("list").stdout)
    make_case(cbrun.cases, "good", reference={}, runner={"language_label": "\x1b[2J"})
    make_case(cbrun.cases, "bad", runner={"workdir": ".."})
    out = cbrun("list", "--cases-root", cbrun.cases).stdout
    assert re.search(r"(?m)^bad .*broken: .*manifest.json: runner.workdir", out)
    assert re.search(r"(?m)^good +\\x1b\[2J +1 +no$", out)


def test_list_imports_no_slow_library(tmp_path):
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import cbrun.cli.main as m; m.cbrun()"
    out = subprocess.run([sys.executable, "-c", program, "list"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "case010" in out
    assert not {"jinja2", "plumbum", "tabulate", "rich", "ruamel.yaml", "cbrun.judge"} & set(out.split())


def test_new_never_overwrites_or_leaves_the_cases_root(cbrun):
    cbrun("new", "mine")
    assert re.search(r"(?m)^mine +Python +1 +yes$", cbrun("list").stdout)
    assert "Choose another id" in cbrun("new", "mine", status=2).stderr
    for name in ("../out", "_draft", "a b"):
        assert "cannot be an id" in cbrun("new", name, status=2).stderr
