"""The manual's commands work, its examples load, and its links lead somewhere."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT

from cbrun.agents.llm_config import load_llm_config
from cbrun.agents.prices import load_prices
from cbrun.agents.spec import AgentSpec, backends, load_spec
from cbrun.benchmarks import NAMES
from cbrun.cli.main import COMMANDS, parser_for
from cbrun.errors import InputError
from cbrun.records import FinalReport, TrialRecord
from cbrun.runs.request import Request, overlay

PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [body for named, body in FENCE.findall(PAGES[page]) if named == language]


def commands(*scripts):
    """Each line as words, without its comment, its leading variables and what follows a pipe or redirection."""
    for line in "\n".join(scripts).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        words = words[: next((at for at, word in enumerate(words) if word in ("|", ">", "&", "&&")), None)]
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        if "cbrun.scripted" in words:
            words = words[words.index("--") + 1 :]
        if words:
            yield [Path(words[0]).name, *words[1:]]


def parse(words):
    name = "judge" if words[0] == "cbrun-judge" else words[1] if words[1] in COMMANDS else "run"
    return name, parser_for(name, words[0]).parse_args(words[1 + (name in COMMANDS) :])


def shown(*programs, pages=PAGES):
    found = (words for page in sorted(pages) for words in commands(*blocks(page, "sh")))
    return [words for words in found if words[0] in programs and not {"--help", "--version"} & set(words)]


def test_every_command_of_the_docs_and_the_help_is_one_that_cbrun_takes():
    helps = [re.sub(r"(?<=\S)  +.*", "", parser_for(name, name).epilog) for name in ("run", "judge", *COMMANDS)]
    examples = [re.findall(r"^  (cbrun.*(?:(?<=\\)\n.*)*)", text, re.MULTILINE) for text in helps]
    comments = [re.findall(r"^#   (.*)", path.read_text(), re.MULTILINE) for path in ROOT.glob("agents/*.*")]
    assert all(examples)
    others = [words for lines in examples + comments for words in commands(*lines) if words[0] != "make"]
    for words in shown("cbrun", "cbrun-judge") + others:
        try:
            flags = vars(parse(words)[1])
            overlay(Request(), flags | {"options": dict(flags.get("options", ()))})
        except InputError as error:
            pytest.fail(f"{shlex.join(words)}: {error}")
        assert set(flags.get("backend", ())) <= set(backends()), words
        assert flags.get("benchmark", NAMES[0]) in NAMES, words


def test_the_docs_runs_of_starter_cases_work_as_dry_runs(cbrun):
    shutil.copytree(ROOT / "agents", cbrun.folder / "agents", ignore=shutil.ignore_patterns("*.env"))
    for _, source, target in shown("cp", pages=["README.md", "docs/agents.md"]):
        shutil.copy(cbrun.folder / source, cbrun.folder / target)
    outside = {"--benchmark", "--suite", "--cases-root", "--resume", "--scheduler"}
    runs = {tuple(words[1:]) for words in shown("cbrun") if parse(words)[0] == "run" and not outside & set(words)}
    assert len(runs) >= 5
    for number, words in enumerate(sorted(runs)):
        folders = cbrun(*words, "--dry-run", "--out", f"dry-{number}").stdout.splitlines()
        assert folders and all((cbrun.folder / folder / "replay.sh").is_file() for folder in folders), words


def test_the_docs_commands_for_results_work_on_a_real_run(cbrun):
    for name in ("first", "monday", "tuesday"):
        shutil.copytree(ROOT / "tests/fixtures/runs/0.1.0", cbrun.folder / "runs" / name)
    wanted = [words for words in shown("cbrun", pages=["README.md", "docs/results.md"]) if words[1] in COMMANDS]
    assert {words[1] for words in wanted} == {"list", "report", "compare", "export"}
    for words in wanted:
        printed = cbrun(*words[1:]).stdout
        assert "case0" in printed or "codex" in printed or (cbrun.folder / words[-1]).exists(), words


def test_the_docs_new_case_is_the_one_that_they_go_on_to_check(cbrun):
    new, check = shown("cbrun", pages=["docs/writing-cases.md"])
    cbrun(*new[1:])
    assert re.search(r"case100 +Python +1 +yes", cbrun("list", *check[2:]).stdout)


def test_make_knows_each_target_and_variable_that_the_docs_give_it():
    makefile = (ROOT / "Makefile").read_text()
    assert shown("make")
    for words in shown("make"):
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
        assert all(re.search(rf"\b{word.partition('=')[0]}\b", makefile) for word in words[1:]), words


def test_the_docs_example_files_load(tmp_path):
    def saved(page, language, mark, name):
        (tmp_path / name).write_text(next(block for block in blocks(page, language) if mark in block))
        return tmp_path / name

    assert load_spec(saved("docs/agents.md", "json", '"command"', "spec.json")).name == "acme"
    assert load_llm_config(saved("docs/agents.md", "json", '"api_key"', "llm.json")).base_url
    assert load_prices(saved("docs/results.md", "yaml", "cached_input", "prices.yaml"))["openai/my-model"].output == 8
    assert json.loads(saved("docs/denylist.md", "json", "import_ban", "denylist.json").read_text())["install_ban"]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/agents.md", (*AgentSpec.__struct_fields__, *backends())),
        ("docs/results.md", (*TrialRecord.__struct_fields__, *FinalReport.__struct_fields__)),
        ("docs/benchmarks/README.md", NAMES),
    ],
)
def test_the_reference_names_everything_that_there_is(page, names):
    assert [name for name in names if f"`{name}`" not in PAGES[page]] == []


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_heading_and_every_page_is_linked():
    broken, reached = [], {ROOT / "README.md"}
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", text)):
            name, _, anchor = link.partition("#")
            target = ((ROOT / page).parent / name if name else ROOT / page).resolve()
            reached |= {target} if name else set()
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {link}")
    assert broken == []
    assert [page for page in PAGES if (ROOT / page).resolve() not in reached] == []


def test_every_file_of_the_repository_that_the_docs_name_exists():
    pattern = r"`((?:cbrun|bin|templates|docs|tests/(?!final)\w+)/[\w./-]*(?:\.\w+|/))`"
    named = {(page, name) for page, text in PAGES.items() for name in re.findall(pattern, text)}
    assert named
    assert [
        (page, name) for page, name in named if not (ROOT / name).exists() and not re.search("[A-Z]{4}", name)
    ] == []
