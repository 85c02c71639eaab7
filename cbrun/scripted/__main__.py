"""Serve a scripted model that writes a folder into /app, and run a command with the variables that lead to it."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

from cbrun.scripted import MODEL, ScriptedModel, write_commands


def main() -> int:
    example = f"Example: %(prog)s --solution DIR -- cbrun --case case010 --backend codex --model {MODEL}"
    parser = argparse.ArgumentParser(prog="python -m cbrun.scripted", description=__doc__, epilog=example)
    parser.add_argument("--solution", type=Path, required=True, metavar="DIR", help="the folder that the model writes")
    parser.add_argument("--then", action="append", default=[], metavar="SHELL", help="what it runs next, such as make")
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="what to run meanwhile, after --")
    args = parser.parse_args()
    if not args.solution.is_dir():
        parser.error(f"{args.solution} is not a folder.")
    closing = "I am a scripted model, and I copied a prepared solution into /app."
    with ScriptedModel([*write_commands(args.solution), *args.then], closing) as model:
        environment = {**os.environ, **model.env()}
        environment.pop("ANTHROPIC_AUTH_TOKEN", None)
        try:
            process = subprocess.Popen(args.command, env=environment)
        except OSError as error:
            parser.error(f"{args.command[0]}: {error.strerror}.")
        # The command saves its work when it is stopped, so outlive it. Ctrl-C reaches it from the terminal.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        status = process.wait()
    print("The model was scripted to copy a prepared solution. These scores are no real model's.", file=sys.stderr)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
