import json

import pytest
from support import write_files
from synthetic import archive, trial, write_run

from cbrun.benchmarks.predictions import read_predictions
from cbrun.errors import InputError
from cbrun.records import FinalReport
from cbrun.report.openhands import export_openhands
from cbrun.report.predictions import export_predictions

PATCH = "--- a/é\n+++ b/é\n@@ -1 +1 @@\n-a\r\n+\u2028\r\n"
ARCHIVE = archive({"./compile.sh": b"true"})
SAVED = {
    "patch.diff": PATCH,
    "submission.tar.gz": ARCHIVE,
    "instruction.md": "Fix it.",
    "final_report.json": FinalReport(reward=1, reason="", details={"model_answer": "42", "score": True}),
}


def made(tmp_path, *trials):
    return write_run(tmp_path / "run-folder", trials, lambda _: SAVED)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("export", [export_predictions, export_openhands])
@pytest.mark.parametrize(
    ("benchmark", "content"),
    [("swebench", PATCH.encode()), ("swebench-pro", PATCH.encode()), ("gaia", b"42"), ("programbench", ARCHIVE)],
)
def test_an_export_reads_back_byte_for_byte(tmp_path, export, benchmark, content):
    run = made(tmp_path, trial("a", benchmark=benchmark), trial("b", result="0", benchmark=benchmark))
    export(run, tmp_path / "out.json")
    assert [(p.case_id, p.content) for p in read_predictions(tmp_path / "out.json")] == [("a", content), ("b", content)]
    with pytest.raises(InputError, match="overwrites nothing"):
        export(run, tmp_path / "out.json")


@pytest.mark.parametrize(
    ("benchmark", "name", "expected"),
    [
        ("swebench", "p.jsonl", {"instance_id": "a", "model_name_or_path": "x/y", "model_patch": PATCH}),
        ("swebench", "p.json", [{"instance_id": "a", "model_name_or_path": "x/y", "model_patch": PATCH}]),
        ("swebench-pro", "p.jsonl", [{"instance_id": "a", "patch": PATCH, "prefix": "x-y"}]),
        ("gaia", "p.json", {"task_id": "a", "model_answer": "42"}),
    ],
)
def test_each_benchmark_gets_its_own_form(tmp_path, benchmark, name, expected):
    export_predictions(made(tmp_path, trial("a", "x/y", benchmark=benchmark)), tmp_path / name)
    assert json.loads((tmp_path / name).read_text()) == expected


def test_agents_and_attempts_never_share_a_file(tmp_path):
    trials = [trial("a", label, attempt=n, benchmark="swebench") for label, n in (("x", 1), ("x", 2), ("../y", 1))]
    export_predictions(made(tmp_path, *trials), tmp_path / "p.jsonl")
    assert {path.parent.name: len(lines(path)) for path in tmp_path.glob("p/*/p.jsonl")} == {
        "x-attempt-1": 1,
        "x-attempt-2": 1,
        "-y-attempt-1": 1,
    }


def test_a_trial_that_its_provider_cut_short_is_an_error_and_no_prediction(tmp_path, caplog):
    cut = trial("b", result="E", benchmark="swebench", fault="outage", judge_seconds=1)
    ungraded = trial("c", result="E", benchmark="swebench", fault="judge", judge_seconds=1)
    run = made(tmp_path, trial("a", benchmark="swebench", cost=0.5), cut, ungraded)
    export_predictions(run, tmp_path / "p.jsonl")
    assert [line["instance_id"] for line in lines(tmp_path / "p.jsonl")] == ["a", "c"]
    assert "Left out: 1 trial" in caplog.text

    export_openhands(run, tmp_path)
    priced, unpriced = lines(tmp_path / "output.jsonl")
    assert priced["metrics"] == {
        "accumulated_cost": 0.5,
        "accumulated_token_usage": {"prompt_tokens": 1000, "completion_tokens": 50},
    }
    assert (unpriced["metrics"], unpriced["instruction"]) == (None, "Fix it.")
    assert [(line["instance_id"], line["error"]) for line in lines(tmp_path / "output_errors.jsonl")] == [
        ("b", cut.reason)
    ]


def test_what_cannot_be_exported_is_refused(tmp_path):
    with pytest.raises(InputError, match="takes predictions"):
        export_predictions(made(tmp_path / "1", trial()), tmp_path / "out")
    with pytest.raises(InputError, match=r"patch\.diff is missing"):
        export_predictions(write_run(tmp_path / "2", [trial(benchmark="swebench")]), tmp_path / "out")
    cut = write_run(tmp_path / "3", [trial(benchmark="programbench")], lambda _: {"submission.tar.gz": ARCHIVE[:30]})
    with pytest.raises(InputError, match="cannot be exported"):
        export_predictions(cut, tmp_path / "out")


def read(tmp_path, *records):
    write_files(tmp_path, {"p.jsonl": "\n".join(map(json.dumps, records))})
    return [(p.case_id, p.model, p.content) for p in read_predictions(tmp_path / "p.jsonl")]


def test_other_peoples_forms_are_read(tmp_path):
    assert read(tmp_path, {"a": {"model_name_or_path": "m", "model_patch": None}}) == [("a", "m", b"")]
    assert read(tmp_path, {"instance_id": "a", "patch": "old", "model_patch": "new", "prefix": "m"}) == [
        ("a", "m", b"new")
    ]
    assert read(tmp_path, {"task_id": "a", "model_answer": 17}) == [("a", "p", b"17")]
    attempts = [{"instance_id": "a", "attempt": n, "test_result": {"git_patch": str(n)}} for n in (1, 3, 2)]
    assert read(tmp_path, *attempts) == [("a", "OpenHands", b"3")]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"instance_id": "a", "model_patch": "other"}, "line 2: .*line 1 has another prediction"),
        ({"model_patch": ""}, 'line 2: the field "instance_id" is missing'),
        ({"instance_id": "b", "modelpatch": "x"}, "line 2: a prediction needs one of the fields model_patch"),
        ({"instance_id": "b", "model_patch": ["x"]}, "line 2: model_patch: Expected"),
    ],
)
def test_a_bad_prediction_is_named(tmp_path, record, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, {"instance_id": "a", "model_patch": "x"}, record)


def test_a_damaged_archive_is_refused_before_any_grading(tmp_path):
    with pytest.raises(InputError, match="gzipped tar"):
        read_predictions(write_files(tmp_path, {"a/submission.tar.gz": ARCHIVE[:30]}))
