"""GAIA, on invented questions in the real layout."""

import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_files, write_spec

from cbrun.benchmarks import gaia, load
from cbrun.case import BrokenCase, Source
from cbrun.errors import InputError

BASE = "debian:bookworm-slim"
ANSWER = "Quillfeather"
ATTACHMENT = b"#!keeper\r\nrehtaeflliuQ\r\n"
WORDS = st.text(string.ascii_lowercase, min_size=1).filter(lambda word: word not in ("nan", "inf", "infinity"))


def row(task_id, level, answer, file_name=""):
    question = {"task_id": task_id, "Question": f"Who is {{{{ {task_id} }}}}?", "Level": level, "Final answer": answer}
    return json.dumps({**question, "file_name": file_name, "Annotator Metadata": {"Steps": f"It is {answer}."}}) + "\n"


@pytest.fixture
def dataset(tmp_path):
    validation = row("q1", "1", ANSWER, "the keeper.txt") + row("q2", 2, "17") + row("q3", "2", "a, b")
    contents = {"validation/metadata.jsonl": validation, "validation/the keeper.txt": ATTACHMENT}
    write_files(tmp_path / "gaia" / "2023", {**contents, "test/metadata.jsonl": row("t1", 1, "?")})
    return tmp_path / "gaia"


def cases(location, **fields):
    return load(Source(benchmark="gaia", location=str(location), **fields))


@pytest.mark.parametrize(
    ("answer", "truth", "right"),
    [
        ("$1,000", "1000", True),
        ("17.0%", "17", True),
        ("St. Louis", "st louis", True),
        ("a; 2.0", "A,2", True),
        ("17 m", "17", False),
        ("1000", "1,000", False),
        ("the cat", "cat", False),
        ("St. Louis,x", "St Louis,x", False),
        ("b, a", "a, b", False),
        ("a, b,", "a, b", False),
        ("-3", "3", False),
        ("no idea", "Infinity", False),
    ],
)
def test_answers_match_by_gaias_rule(answer, truth, right):
    assert gaia.matches(answer, truth) is right


@given(st.integers(-(10**12), 10**12))
def test_number_matches_however_it_is_dressed_and_its_neighbour_does_not(number):
    assert gaia.matches(f"${number:,}.00", str(number))
    assert not gaia.matches(str(number + 1), str(number))


@given(st.lists(WORDS, min_size=1, max_size=5))
def test_case_and_spaces_never_matter_and_one_more_item_does(words):
    assert gaia.matches(" ; ".join(words).upper(), ",".join(words))
    assert not gaia.matches(",".join([*words, "x"]), ",".join(words))


@given(st.text(), st.text(st.characters(exclude_characters="<")))
def test_last_solution_counts_or_else_the_whole_message(earlier, answer):
    assert gaia.extract_answer(f"{earlier}<solution>no</solution><solution>{answer}</solution> Bye") == answer.strip()
    assert gaia.extract_answer(answer) == answer.strip()


def test_level_is_chosen_before_the_limit_from_a_folder_or_a_file(dataset):
    assert [case.id for case in cases(dataset)] == ["q1", "q2", "q3"]
    assert [case.id for case in cases(dataset, level="2023_level2", n_limit=1)] == ["q2"]
    assert [case.tags for case in cases(dataset / "2023/validation/metadata.jsonl", level="1")] == [{"level": "1"}]
    assert [case.id for case in cases(dataset, split="test")] == ["t1"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [({"level": "4"}, "use 1, 2, 3"), ({"level": "3"}, "Level 3 of"), ({"split": "dev"}, "no split")],
)
def test_wrong_level_or_split_is_named(dataset, fields, said):
    with pytest.raises(InputError, match=said):
        cases(dataset, **fields)


@pytest.mark.parametrize("name", ["../test/metadata.jsonl", "metadata.jsonl"])
def test_attachment_cannot_be_the_answers_or_lie_elsewhere(dataset, name):
    write_files(dataset, {"2023/validation/metadata.jsonl": row("a", 1, "x") + row("b", 1, "x", name)})
    with pytest.raises(InputError, match="line 2: file_name"):
        cases(dataset)


def test_missing_attachment_breaks_only_its_question(dataset):
    (dataset / "2023/validation/the keeper.txt").unlink()
    assert [isinstance(case, BrokenCase) for case in cases(dataset)] == [True, False, False]


def run(cbrun, dataset, *args, status=0):
    cbrun(
        "--benchmark",
        "gaia",
        "--dataset",
        dataset,
        "--image",
        BASE,
        "--network",
        "open",
        "--out",
        cbrun.out,
        *args,
        status=status,
    )
    return {trial["case_id"]: trial for trial in cbrun.trials()}


@pytest.mark.slow
def test_agent_reads_the_attachment_and_never_has_the_answer(cbrun, dataset):
    command = (
        "cat {instruction_quoted}; grep -rs 'Quill[f]eather' /cbrun /workspace /tmp; env; wc -c *.txt;"
        """echo "<solution>$(tail -n 1 'the keeper.txt' | tr -d '\\r' | rev)</solution>" """
    )
    trials = run(cbrun, dataset, "--agent-spec", write_spec(cbrun.folder, command), "--n-limit", 2)
    assert [trials[name]["outcome"] for name in ("q1", "q2")] == ["passed", "failed"]
    log, details = cbrun.text(trials["q1"], "agent.log"), cbrun.report(trials["q1"])["details"]
    assert "Who is {{ q1 }}?" in log and f"{len(ATTACHMENT)} the keeper.txt" in log
    assert log.count(ANSWER) == 1
    assert (details["model_answer"], details["ground_truth"], details["score"]) == (ANSWER, ANSWER, True)
    scripts = [path for path in (cbrun.out / trials["q1"]["dir"] / "scripts").rglob("*") if path.is_file()]
    assert scripts and not any(ANSWER.encode() in path.read_bytes() for path in scripts)
    assert ANSWER not in (cbrun.out / "summary.json").read_text()


@pytest.mark.slow
def test_oracle_passes_and_nop_fails(cbrun, dataset):
    run(cbrun, dataset, "--backend", "oracle", "--backend", "nop", "--n-limit", 1)
    assert {trial["backend"]: trial["reward"] for trial in cbrun.trials()} == {"oracle": 1, "nop": 0}


@pytest.mark.slow
def test_withheld_answer_is_unscored_and_goes_into_the_submission_file(cbrun, dataset):
    spec = write_spec(cbrun.folder, "echo '<solution> 42 </solution>'")
    trial = run(cbrun, dataset, "--split", "test", "--agent-spec", spec)["t1"]
    assert "0 trials to run" in cbrun("--resume", "--out", cbrun.out).stderr
    assert (trial["reward"], trial["judge_error"], trial["tries"]) == (None, None, 1)
    cbrun("export", "predictions", cbrun.out, "--out", cbrun.folder / "answers.jsonl")
    submitted = json.loads((cbrun.folder / "answers.jsonl").read_text())
    assert (submitted["task_id"], submitted["model_answer"]) == ("t1", "42")
