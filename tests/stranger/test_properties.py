"""What the core parses, quotes and masks, on generated input."""

import io
import json
import subprocess
import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from cbrun import files, text
from cbrun.agents.spec import PLACEHOLDERS, AgentSpec, fill
from cbrun.errors import InputError
from cbrun.render import words
from cbrun.trial import logs
from cbrun.trial.secrets import MaskedStream, Masker

SHELLISH = ["'", '"', "\\", "$(", "`", "${", "}", "\n", "\r", " ", "*", "~", "!", "#", ";", "{model}", "{home}"]
ARGUMENTS = st.lists(st.sampled_from(SHELLISH) | st.characters(codec="utf-8", min_codepoint=1)).map("".join)
ANY_TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from("\x1b\x9b\r\n\t\u202e\ud800"))
VALUES = {"model": "m", "instruction": "/i", "log": "/l", "workdir": "/w", "home": "/h", "effort": ""}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


def printed_by_bash(script):
    return subprocess.run(["bash"], input=script.encode(), capture_output=True, check=True).stdout.decode().split("\0")


def pieces(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"))),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]),
)
def test_text_is_the_same_however_it_was_saved(folder, lines, line_end, form):
    (path := folder / "text").write_bytes((form[0] + line_end.join(lines)).encode(form[1]))
    assert files.read_text(path) == "\n".join(lines)


YAMLISH = [
    *("name: ", "command: ", "env: ", "files: ", "toolkit: ", "run_as: ", "setup_timeout_sec: ", "<<: ", "? ", "- "),
    *(
        "\n",
        "\n  ",
        "\t",
        "[",
        "]",
        "{",
        "}",
        ", ",
        ": ",
        '"',
        "'",
        "|",
        "&a ",
        "*a",
        "---",
        "!!int ",
        "!!bool ",
        "!x ",
    ),
    *("a", "1", "0x", "1e999", ".nan", "true", "null", "2025-13-45", "\\", "\0", '"name"'),
]


@given(st.lists(st.lists(st.sampled_from(YAMLISH)).map("".join).map(str.encode) | st.binary(), min_size=5))
def test_any_bytes_give_a_spec_or_a_message_that_names_the_file(folder, contents):
    for number, content in enumerate(contents):
        (path := folder / ("spec.yaml" if number % 4 else "spec.json")).write_bytes(content)
        try:
            assert isinstance(files.read_settings(path, AgentSpec), AgentSpec)
        except InputError as error:
            assert str(error).startswith(str(path))


@given(st.dictionaries(st.from_regex(r"[A-Z]{1,5}", fullmatch=True), st.text(st.characters(categories="LNPS"))))
def test_a_spec_is_the_same_in_json_and_yaml(folder, settings):
    spec, dumped = {"name": "a", "command": "b", "env": settings}, io.StringIO()
    YAML().dump(spec, dumped)
    for name, content in {"spec.json": json.dumps(spec), "spec.yaml": dumped.getvalue()}.items():
        (folder / name).write_text(content)
        assert files.read_settings(folder / name, AgentSpec).env == settings


@given(st.from_regex(r"[-+]?[0-9][0-9_.]{0,6}(e[0-9])?|0x[0-9A-F]{1,3}|True|false|2025-0[1-9]-11", fullmatch=True))
def test_an_unquoted_setting_stays_as_typed(folder, value):
    (path := folder / "spec.yaml").write_text(f"name: {value}\ncommand: b\nenv:\n  A: {value}\n")
    spec = files.read_settings(path, AgentSpec)
    assert (spec.name, spec.env) == (value, {"A": value})


@given(st.lists(ARGUMENTS, min_size=1))
def test_bash_gets_each_quoted_value_as_one_unchanged_word(values):
    assert printed_by_bash(f"printf '%s\\0' {words(values)}") == [*values, ""]


@given(st.fixed_dictionaries(dict.fromkeys(("model", "instruction", "log", "workdir"), ARGUMENTS)))
def test_bash_gets_each_quoted_placeholder_unchanged(values):
    script = "printf '%s\\0' " + " ".join(f"{{{name}_quoted}}" for name in values)
    assert printed_by_bash(fill(script, **VALUES | values)) == [*values.values(), ""]


@given(
    st.lists(st.sampled_from([*(f"${{{name}}}" for name in PLACEHOLDERS), "{print}", "{a,b}", "{}", "{ ", "}", "$"]))
)
def test_the_shells_own_braces_stay_as_typed(parts):
    script = "".join(parts)
    assert fill(f"{script} {{model}}", **VALUES) == f"{script} m"


# Two letters make secrets overlap each other and straddle the reads.
SECRETS = st.lists(st.text("ab", min_size=2, max_size=6).map(str.encode), min_size=1, max_size=3)
OUTPUT = st.text("aaabbb*\n", max_size=80).map(str.encode)
CUTS = st.lists(st.integers(0, 200), max_size=30)


@given(SECRETS, OUTPUT, CUTS)
def test_exactly_the_secrets_are_masked_however_the_reads_are_split(secrets, data, cuts):
    covered = {at + n for s in secrets for at in range(len(data)) if data.startswith(s, at) for n in range(len(s))}
    expected = bytes(ord("*") if at in covered else byte for at, byte in enumerate(data))
    stream = MaskedStream(Masker(secrets))
    assert Masker(secrets).mask(data) == expected
    assert b"".join(map(stream.feed, pieces(data, cuts))) + stream.flush(cut_short=False) == expected


@given(SECRETS, OUTPUT, CUTS, st.integers(0, 40), st.integers(1, 20))
def test_a_capped_log_keeps_its_start_and_end_and_counts_the_rest(folder, secrets, data, cuts, cap, kept_end):
    (path := folder / "agent.log").unlink(missing_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "KEPT_END_BYTES", kept_end)
        with logs.Log(path, Masker(secrets), cap) as log:
            for piece in pieces(data, cuts):
                log.write(piece)
    masked, cut = Masker(secrets).mask(data), max(0, len(data) - cap - kept_end)
    notice = f"\n[cbrun: this log passed its limit; {cut} bytes are cut here]\n".encode() if cut else b""
    assert (path.read_bytes(), log.cut_bytes) == (masked[:cap] + notice + masked[cap + cut :], cut)


@given(ANY_TEXT)
def test_printable_text_cannot_act_on_a_terminal_and_loses_nothing_else(value):
    def acts(char):
        reorders = unicodedata.bidirectional(char) in ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
        return reorders or (unicodedata.category(char) in ("Cc", "Cs") and char not in "\t\n")

    assert text.printable(value) == "".join(ascii(char)[1:-1] if acts(char) else char for char in value)


@given(ANY_TEXT, st.integers(1, 20))
def test_one_line_is_one_printable_line_within_its_width(value, width):
    line = text.one_line(value, width)
    assert len(line) <= width
    assert len(line.splitlines()) <= 1
    assert text.printable(line) == line


@given(st.integers(0, 10**8) | st.integers(1, 10**7).map(lambda tenths: tenths / 10))
def test_a_duration_in_words_is_exact(seconds):
    number, unit = text.duration(seconds).split()
    assert float(number) * {"hour": 3600, "minute": 60, "second": 1}[unit.removesuffix("s")] == seconds
