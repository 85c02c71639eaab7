"""Finds the test runner in a shell command and puts the judge's launcher in its place. All else stays as typed."""

from __future__ import annotations

import re

WORD = re.compile(
    r"""(?P<skip>\\\n|\#[^\n]*|\d*[<>]+&?[ \t]*[^\s;&|()]+)|(?P<stop>[;&|()\n]+)
    |(?:\$\((?:[^()]|\([^()]*\))*\)|'[^']*'|"(?:\\.|[^"\\])*"|\\[^\n]|[^\s;&|()<>'"\\])+""",
    re.VERBOSE | re.DOTALL,
)
KEYWORDS = {"exec", "time", "command", "if", "then", "else", "do", "{", "!"}
WRAPPERS = {"env", "timeout", "nice", "nohup", "stdbuf", "setsid", "taskset", "xvfb-run", "dbus-run-session", "xargs"}
MANAGERS = {"uv", "conda", "mamba", "micromamba", "poetry", "pipenv"}
HARMLESS = {"cd", "export", "set", "unset", "ulimit", "umask"}


class Plan:
    """`text` is the command to run, and `runners` holds (runner, program) for each one that it starts."""

    def __init__(self, command: str, folder: str, *, original: bool = False) -> None:
        self.runners: list[tuple[str, str]] = []
        self.runner_is_first = True
        """Nothing that could run the submission comes before the first runner."""
        self._folder, self._original = folder, original
        self.text = self.rewrite(command)

    def rewrite(self, text: str) -> str:
        edits: list[tuple[int, int, str]] = []
        words: list[re.Match[str]] = []
        for match in WORD.finditer(text + "\n"):
            if match["stop"]:
                known = len(self.runners)
                found = self._simple_command(words)
                if self._original and self.runners[known:] and self.runners[-1][0] == "pytest":
                    kept = [word[0] for word in words if word[0].startswith("PYTHONPATH=")]
                    arguments = text[found[-1][1] : words[-1].end()]
                    return " ".join(
                        [*kept, self._start("python python3", self._folder + "/launcher.py pytest"), arguments]
                    )
                edits += found
                words = []
            elif not match["skip"]:
                words.append(match)
        for start, end, new in reversed(edits):
            text = text[:start] + new + text[end:]
        return text

    def _start(self, *words: str) -> str:
        return " ".join([self._folder + "/start.sh", *words])

    def _simple_command(self, words: list[re.Match[str]]) -> list[tuple[int, int, str]]:
        edits: list[tuple[int, int, str]] = []
        plain = [word[0].strip("\"'") for word in words]
        for at, word in enumerate(words):
            name, rest = plain[at].rpartition("/")[2], plain[at + 1 :]
            if name in KEYWORDS or re.match(r"\w+=", word[0]):
                continue
            if found := self._runner(name, words[at:], plain[at:]):
                return edits + found
            if name in WRAPPERS or (name in MANAGERS and rest[:1] == ["run"]):
                edits.append((word.start(), word.end(), self._start("exec", word[0])))
            elif not edits:
                self.runner_is_first &= bool(self.runners) or name in HARMLESS
                break
        return edits

    def _runner(self, name: str, words: list[re.Match[str]], plain: list[str]) -> list[tuple[int, int, str]]:
        program, launcher = words[0], self._folder + "/launcher.py"

        def started(how: str) -> tuple[int, int, str]:
            return program.start(), program.end(), self._start(how, program[0])

        if re.fullmatch(r"py\.?test(-[\d.]+)?", name):
            self.runners.append(("pytest", plain[0]))
            return [started("script")]
        if re.fullmatch(r"(python|pypy)[\d.]*t?|\$\{?\w*PY.*", name):
            for at in range(1, len(words)):
                if found := re.fullmatch(
                    r"-m(pytest|unittest)", plain[at] if plain[at - 1] != "-m" else "-m" + plain[at]
                ):
                    self.runners.append((found[1], plain[0]))
                    first = words[at - 1 if plain[at - 1] == "-m" else at]
                    return [started("python"), (first.start(), words[at].end(), f"{launcher} {found[1]}")]
                if not plain[at].startswith("-") and plain[at - 1] not in ("-W", "-X"):
                    break
        for runner, verb, flags in (
            ("node", "--test", f" --test-reporter=tap --require {self._folder}/node_guard.cjs"),
            ("go", "test", " -json -count=1"),
        ):
            if name == runner and verb in plain:
                self.runners.append((runner, plain[0]))
                end = words[plain.index(verb)].end()
                return [started("exec"), (end, end, flags), *_without_reporters(words, plain)]
        if name in ("bash", "sh") and len(words) > 2:
            import shlex

            for flag, script in zip(plain[1:], words[2:]):
                if re.fullmatch(r"-\w*c", flag) and script[0][0] in "'\"":
                    known, quote = len(self.runners), script[0][0]
                    inner = self.rewrite(script[0][1:-1] if quote == '"' else shlex.split(script[0])[0])
                    if self.runners[known:]:
                        quoted = quote + inner + quote if quote == '"' else shlex.quote(inner)
                        return [started("exec"), (script.start(), script.end(), quoted)]
        return []


def _without_reporters(words: list[re.Match[str]], plain: list[str]) -> list[tuple[int, int, str]]:
    """Node refuses a second reporter unless each has a destination."""
    flags = ("--test-reporter", "--test-reporter-destination")
    return [
        (word.start(), word.end(), "")
        for word, text, before in zip(words[1:], plain[1:], plain)
        if text.partition("=")[0] in flags or before in flags
    ]
