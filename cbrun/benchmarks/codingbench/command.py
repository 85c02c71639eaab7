"""A suite's test command, as the judge runs it and as the agent may know it."""

import re
from collections.abc import Mapping
from itertools import pairwise

from cbrun.render import quote, words

ROOT = "/tests/final"
NOT_DESELECTED = r"""(?<!--deselect[ =])(?<!--deselect[ =]['"])"""
"""That option takes a test's id, which is relative wherever the file is."""
ASSIGNMENT = re.compile(r"""\s*([A-Za-z_]\w*=(?:\$\([^)]*\)|\\.|[^\s'"\\;&|]|'[^']*'|"(?:\\.|[^"\\])*")*+)\s""")


def judged_command(command: str, test_files: Mapping[str, str]) -> str:
    """Put the test files' absolute paths in. `test_files` maps the manifest's spelling to the real one."""
    real = {spelling: path for listed, path in test_files.items() for spelling in (listed, path)}
    everything = words(f"{ROOT}/{path}" for path in dict.fromkeys(test_files.values()))
    names = "|".join(re.escape(name) for name in sorted(real, key=len, reverse=True))
    one = rf"""{NOT_DESELECTED}(?<![^\s'"])(['"]?)(?:\./|{ROOT}/)?({names})\1(?![^\s'";&|)<>:])"""
    found = list(re.finditer(one, command := command.replace("\r\n", "\n").strip()))
    apart = any(command[a.end() : b.start()].strip(" \t\n\\") for a, b in pairwise(found))

    if "{test_files}" in command:
        command = re.sub(one, "", command)
    elif found and (apart or command[found[-1].end() :].startswith(":")):
        # As in `bash tests/a.sh && bash tests/b.sh`, where each file has its place.
        named = {real[match[2]] for match in found}
        command = re.sub(one, lambda match: quote(f"{ROOT}/{real[match[2]]}"), command)
        command += "".join(f" {quote(f'{ROOT}/{path}')}" for path in test_files.values() if path not in named)
    elif found:
        command = f"{command[: found[0].start()]}{{test_files}}{command[found[-1].end() :]}"
    elif "{test_dir}" not in command:
        # The folder `tests` can only mean the hidden one: /app is the agent's.
        command, named_folder = re.subn(r"(?<=\s)(-s\s+|discover\s+)(?:\./)?tests/?(?!\S)", r"\1{test_dir}", command)
        if not named_folder:
            command = re.sub(r"\s+(?:\./)?tests/?$", "", command) + " {test_files}"
    return re.sub(r"\{test_(files|dir)\}", lambda m: everything if m[1] == "files" else f"{ROOT}/tests", command)


def leading_variables(command: str) -> list[str]:
    """The NAME=value words that open a command, as typed."""
    found: list[str] = []
    position = 0
    while match := ASSIGNMENT.match(command, position):
        found.append(match[1])
        position = match.end()
    return found
