"""The shell commands with which the scripted model writes a folder."""

import base64
import re
from pathlib import Path, PurePosixPath

from cbrun.bundle import Bundle
from cbrun.render import render

CHUNK_BYTES = 24_000
"""Some CLIs pass a command as one argument."""


def write_commands(folder: Path, to: str = "/app") -> list[str]:
    commands = []
    for entry in Bundle.copy(folder, to).entries:
        if entry.content is None and not entry.link:
            continue
        path, data = PurePosixPath("/", entry.path), entry.read()
        # A terminal would act on a tab or a control code.
        plain = re.fullmatch(rb"[ -~\n]*", data) is not None
        for start in range(0, len(data) or 1, CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES]
            text = (chunk if plain else base64.b64encode(chunk)).decode()
            values = {"path": path, "entry": entry, "text": text, "plain": plain, "first": start == 0}
            commands.append(render("scripted_write.sh.j2", **values).strip())
    return commands
