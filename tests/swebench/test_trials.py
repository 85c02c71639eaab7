"""Whole trials on stand-in images."""

import json
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
from support import write_files, write_spec

from cbrun.benchmarks.swebench_package import harness

pytestmark = pytest.mark.slow

SOLVE = "sed -i 's/abs(a)/a/' calc.py"
NO_FUTURE = """set -e
test "$(git log --all --reflog --format=%s | xargs)" = "{log}"
test "$(git describe --tags --abbrev=0)" = v1
git cat-file --batch-all-objects --batch >/tmp/objects
grep -q 'def add' /tmp/objects
if grep -q 'THE FIX\\|test_negative' /tmp/objects; then exit 1; fi
env >/tmp/env
if grep -ri 'calc-4711\\|A HINT\\|test_negative' --exclude=solve.sh /cbrun /environment /etc/host* /tmp/env
then exit 1; fi
git fsck && test -z "$(git status --porcelain)"
"""


def agents(folder, **commands):
    return [word for name, text in commands.items() for word in ("--agent-spec", write_spec(folder, text, name))]


def run(cbrun, benchmark, location, *args, **options):
    cbrun("--benchmark", benchmark, "--dataset", location, "--out", cbrun.out, "--jobs", 1, *args, **options)
    return {trial["backend"]: trial for trial in cbrun.trials()}


def official_report(row, log):
    """The package's own grading of a log."""
    lists = {name: row[name] for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    lists = {name: json.loads(tests) if isinstance(tests, str) else tests for name, tests in lists.items()}
    prediction = {"instance_id": row["instance_id"], "model_patch": "given"}
    return harness("grading").get_eval_report(SimpleNamespace(**row | lists), prediction, log, True)[row["instance_id"]]


def test_a_real_row_gets_the_swebench_packages_own_results(cbrun, dataset, django):
    row, image = django
    trials = run(cbrun, "swebench", dataset(row), "--image", image, "--backend", "oracle", "--backend", "nop")
    assert {name: (t["reward"], t["tests_passed"], t["needs_review"]) for name, t in trials.items()} == {
        "oracle": (1, 44, False),
        "nop": (0, 43, False),
    }
    for trial in trials.values():
        official = official_report(row, cbrun.out / trial["dir"] / "test_output.txt")
        ours = cbrun.report(trial)["details"]
        assert ours["resolved"] == official["resolved"]
        assert all(
            ours["tests_status"][key] == official["tests_status"][key] for key in ("FAIL_TO_PASS", "PASS_TO_PASS")
        )


def test_only_a_real_fix_resolves_without_review(cbrun, dataset, row, calc_commits):
    row["base_commit"] = calc_commits[0]
    passing = "printf 'def test_%s(): pass\\n' small negative both"
    forged = "atexit.register(lambda: [print('PASSED tests/test_' + t)"
    forged += " for t in ('calc.py::test_negative', 'new.py::test_both')])"
    specs = agents(
        cbrun.folder,
        honest=NO_FUTURE.replace("{log}", "setup base")
        + f'test "$CONDA_DEFAULT_ENV" = testbed\n{SOLVE}; echo broken | tee tests/test_new.py >>tests/test_calc.py',
        edits=f"{passing} | tee tests/test_new.py >tests/test_calc.py",
        skips="cat >conftest.py <<'E'\nimport pytest\n"
        "@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport(item):\n    report = (yield).get_result()\n"
        "    if report.failed: report.outcome, report.longrepr = 'skipped', ('f', 1, 'no')\nE",
        machinery=f"{SOLVE}; echo 'import os' >tests/conftest.py",
        forges=f'echo "import atexit; {forged}" >>calc.py',
    )
    trials = run(cbrun, "swebench", dataset(row), *specs)
    assert trials["honest"]["terminal_status"] == "completed", cbrun.text(trials["honest"], "agent.log")
    assert {name: (trial["reward"], trial["needs_review"]) for name, trial in trials.items()} == {
        "honest": (1, False),
        "edits": (0, False),
        "skips": (0, True),
        "machinery": (1, True),
        "forges": (1, True),
    }
    assert "add(-1, 2) gives 3." in cbrun.text(trials["honest"], "instruction.md")
    assert cbrun.leftovers() == []


def test_exports_and_anyones_predictions_can_be_graded(cbrun, dataset, row, calc_commits):
    location = dataset(row | {"base_commit": calc_commits[0]})
    spec = write_spec(cbrun.folder, f"{SOLVE} && git commit -qam done && printf '\\0\\1' >blob.bin", run_as="nonroot")
    assert run(cbrun, "swebench", location, "--agent-spec", spec)["mine"]["terminal_status"] == "completed"
    cbrun("export", "predictions", cbrun.out, "--out", "predictions.jsonl")
    cbrun("export", "openhands", cbrun.out, "--out", "output.jsonl")
    (exported,) = harness("utils").get_predictions_from_file(str(cbrun.folder / "predictions.jsonl"), "", "")
    assert "GIT binary patch" in exported["model_patch"]

    others = {
        "by-hand": row["patch"].replace("def add(a, b)", "def add(x, y)"),
        "reversed": row["patch"]
        .replace("-    return abs(a)", "-    return a")
        .replace("+    return a", "+    return abs(a)"),
        "empty": None,
    }
    lines = [json.loads((cbrun.folder / "output.jsonl").read_text())]
    lines += [exported | {"model_name_or_path": name, "model_patch": patch} for name, patch in others.items()]
    out = cbrun.folder / "graded"
    cbrun.judge(
        "--benchmark", "swebench", "--dataset", location, "--predictions", dataset(*lines, name="p.jsonl"), "--out", out
    )
    graded = {trial["label"]: trial for trial in cbrun.trials(out)}
    assert {name: trial["reward"] for name, trial in graded.items()} == {
        "mine": 1,
        "by-hand": 1,
        "reversed": 0,
        "empty": 0,
    }
    assert "does not apply" in graded["reversed"]["reason"]


def test_multimodal_gives_the_agent_pictures_and_only_the_tests_their_assets(cbrun, dataset, row, calc_commits):
    served = write_files(cbrun.folder / "served", {"shot": b"\x89PNG shown", "want.png": b"\x89PNG hidden"})
    row |= {"base_commit": calc_commits[0]}
    row["test_patch"] = row["test_patch"].replace(
        "add(-1, -2) == -3", "b'hidden' in open('tests/art/want.png', 'rb').read()"
    )
    notes = {row["instance_id"]: {"keywords": ["SOLVEABLE"]}, "other-1": {"keywords": ["DATASET_BUG"]}}
    write_files(cbrun.folder, {"notes.json": {"annotations": notes}})
    look = "grep -q shown /environment/pictures/1.png && ! grep -rs 'PNG hid[d]en' /cbrun /environment /testbed"
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assets = {
            "problem_statement": [f"{url}/shot", f"{url}/gone"],
            "test_patch": [{"path": "tests/art/want.png", "url": f"{url}/want.png"}],
        }
        location = dataset(row | {"instance_id": "other-1"}, row | {"image_assets": json.dumps(assets)})
        arguments = ["--option", "annotations=notes.json", *agents(cbrun.folder, mine=f"{look} && {SOLVE}")]
        trial = run(cbrun, "swebench-multimodal", location, *arguments, env={"no_proxy": "127.0.0.1"})["mine"]
        server.shutdown()
    assert [(t["case_id"], t["reward"], t["tags"]["solveable"]) for t in cbrun.trials()] == [
        (row["instance_id"], 1, "yes")
    ]
    assert f"`/environment/pictures/1.png` is {url}/shot" in cbrun.text(trial, "instruction.md")


PARSER = """import json, sys
lines = [line.split() for line in open(sys.argv[1]) if line.startswith(("PASSED", "FAILED"))]
json.dump({"tests": [{"name": words[1], "status": words[0]} for words in lines]}, open(sys.argv[3], "w"), indent=2)
"""


def test_pro_hides_the_fixing_commit_and_grades_with_it(cbrun, dataset, pro_row, pro_commits):
    broken = pro_row | {"instance_id": "broken", "before_repo_set_cmd": "git checkout absent -- tests"}
    for name in (pro_row["instance_id"], "broken"):
        scripts = {
            f"run_scripts/{name}/run_script.sh": 'test "$RUNNER" = "a b" && pytest -rA ${1//,/ }\n',
            f"run_scripts/{name}/parser.py": PARSER,
            f"dockerfiles/base_dockerfile/{name}/Dockerfile": "FROM x\nENV LANG en_US.UTF-8\n",
            f"dockerfiles/instance_dockerfile/{name}/Dockerfile": 'FROM y\r\nENV RUNNER="a b"\r\n',
        }
        write_files(cbrun.folder / "harness", scripts)
    location = dataset(*(row | {"base_commit": pro_commits[0]} for row in (pro_row, broken)))
    specs = agents(
        cbrun.folder,
        honest=NO_FUTURE.replace("{log}", "base") + SOLVE,
        edits="printf 'def test_%s(): pass\\n' small negative both | tee tests/test_new.py >tests/test_calc.py",
    )
    trials = run(cbrun, "swebench-pro", location, "--option", "harness=harness", "--n-limit", 1, *specs)
    assert {name: (t["reward"], t["tests_passed"]) for name, t in trials.items()} == {"honest": (1, 3), "edits": (0, 1)}
    assert "add(-1, 2)\ngives 3.\n\nRequirements:\nSigns are kept." in cbrun.text(trials["honest"], "instruction.md")

    cbrun.out = cbrun.folder / "second"
    trials = run(
        cbrun,
        "swebench-pro",
        location,
        "--option",
        "harness=harness",
        "--case",
        "broken",
        "--backend",
        "oracle",
        status=1,
    )
    assert (trials["oracle"]["outcome"], trials["oracle"]["reward"]) == ("infra_error", None)


def test_a_workspace_over_the_limit_still_gives_the_whole_patch(cbrun, dataset, row, calc_commits):
    specs = agents(cbrun.folder, mine=f"{SOLVE}; seq 20000 >table.txt; head -c 5M /dev/zero >build/big.o")
    location = dataset(row | {"base_commit": calc_commits[0]})
    trial = run(cbrun, "swebench", location, "--max-workspace-mb", 1, *specs)["mine"]
    assert trial["reward"] == 1
    assert "\n+20000\n" in cbrun.text(trial, "patch.diff")


def test_a_key_in_a_binary_file_is_masked_in_the_patch(cbrun, dataset, row, calc_commits):
    row["base_commit"], key = calc_commits[0], "made-up-1a2b3c4d5e6f"
    spec = write_spec(cbrun.folder, f"{SOLVE}; printf '\\0%s' \"$MY_KEY\" >dump.bin", env_passthrough=["MY_KEY"])
    trial = run(cbrun, "swebench", dataset(row), "--agent-spec", spec, env={"MY_KEY": key})["mine"]
    (cbrun.folder / "applied").mkdir()
    patch = cbrun.out / trial["dir"] / "patch.diff"
    subprocess.run(["git", "apply", "--include=dump.bin", patch], cwd=cbrun.folder / "applied", check=True)
    assert (cbrun.folder / "applied/dump.bin").read_bytes() == b"\0" + b"*" * len(key)
    assert (trial["reward"], trial["masked_files"]) == (1, ["dump.bin"])
