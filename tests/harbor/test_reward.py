"""From the verifier's files to a verdict."""

import io
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbrun.benchmarks.harbor import reward
from cbrun.bundle import NOTHING, Bundle, Entry
from cbrun.case import Evidence


@pytest.fixture
def verdict(tmp_path):
    def verdict(contents, key=None, links=NOTHING, **ended):
        archive = io.BytesIO()
        (Bundle.of(contents) + links).under("verifier").write_tar(archive)
        (tmp_path / "output").write_bytes(b"status=0\0\0" + archive.getvalue())
        (folder := tmp_path / "trial" / "step").mkdir(parents=True, exist_ok=True)
        ended = {"exit_code": 0, "timed_out": False, "oom_killed": False, **ended}
        evidence = Evidence(folder=folder, submission=folder, output=tmp_path / "output", timeout_sec=60, **ended)
        return reward.read(evidence, tests=NOTHING, key=key)

    return verdict


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ({"reward.txt": " 1\r\n"}, 1),
        ({"reward.txt": "-2.5"}, -2.5),
        ({"reward.txt": "1", "reward.json": '{"reward": 0.5, "speed": 90}'}, 0.5),
        ({"reward.json": '{"reward": true}'}, 1),
        ({"reward.json": '{"accuracy": 7}'}, 7),
        ({"reward.json": '{"a": 1, "b": 0}'}, 0.5),
    ],
)
def test_reward_is_read_as_harbor_reads_it(verdict, contents, expected):
    report = verdict(contents)
    assert (report.reward, report.judge_error, report.needs_review) == (expected, None, False)


@pytest.mark.parametrize(
    ("contents", "said"),
    [
        ({}, "wrote no reward"),
        ({"reward.txt": ""}, "is empty"),
        ({"reward.txt": "1", "reward.json": ""}, "is empty"),
        ({"reward.txt": "nan"}, "one finite number"),
        ({"reward.txt": "1\n1\n"}, "one finite number"),
        ({"reward.json": "1"}, "an object"),
        ({"reward.json": "{}"}, "an object"),
        ({"reward.json": '{"reward": "1"}'}, "an object"),
        ({"reward.json": '{"reward": 1e999}'}, "an object"),
        ({"reward.json": '{"passed": 3, "total": 5}'}, "--option reward=NAME"),
    ],
)
def test_missing_or_bad_reward_is_an_error_and_no_zero(verdict, contents, said):
    report = verdict(contents)
    assert report.reward is None
    assert said in report.judge_error


def test_user_chooses_among_named_rewards(verdict):
    report = verdict({"reward.json": '{"passed": 3, "ratio": 0.6}'}, key="ratio")
    assert (report.reward, report.details["rewards"]) == (0.6, {"passed": 3, "ratio": 0.6})


def test_running_out_of_memory_is_a_failure_with_its_reason(verdict):
    report = verdict({}, oom_killed=True, exit_code=137)
    assert (report.reward, report.judge_error, "out of memory" in report.reason) == (0, None, True)


def test_full_marks_that_the_other_file_denies_need_review(verdict):
    assert verdict({"reward.json": '{"reward": 1}', "reward.txt": "0\n"}).needs_review


def test_verifiers_files_stay_inside_the_trial_and_links_are_not_followed(verdict, tmp_path):
    (tmp_path / "one").write_text("1")
    links = Bundle(lambda: [Entry("reward.txt", None, 0o777, str(tmp_path / "one"))])
    assert verdict({"../../escaped": "x", "../trial.json": "x", "deep/log": "kept"}, links=links).reward is None
    kept = [str(path.relative_to(tmp_path)) for path in (tmp_path / "trial").rglob("*") if not path.is_dir()]
    assert kept == ["trial/step/verifier/deep/log"]


def test_ctrf_report_lists_the_tests_and_never_decides(verdict):
    tests = [{"name": "a", "status": "passed"}, {"name": "b", "status": "failed", "trace": "assert 1 == 2"}]
    report = verdict({"reward.txt": "1", "ctrf.json": json.dumps({"results": {"tests": tests}})})
    assert (report.reward, report.final.failed_tests, report.tests[1].message) == (1, ("b",), "assert 1 == 2")
    assert verdict({"reward.txt": "1", "ctrf.json": "[["}).reward == 1


@given(st.dictionaries(st.text(), st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_any_finite_rewards_survive_and_can_be_saved(rewards):
    parsed = reward.parse_rewards("reward.json", json.dumps(rewards).encode())
    assert msgspec.json.decode(msgspec.json.encode(parsed)) == rewards
