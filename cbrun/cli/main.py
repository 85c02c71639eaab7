"""The entry points. Every expected failure becomes one message and an exit status here."""

import gc
import logging
import os
import signal
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from cbrun import __version__
from cbrun.errors import CbrunError, InputError, Interrupted, suggest
from cbrun.text import for_terminal

COMMANDS = {
    "list": "list the cases",
    "build": "build the images of cases and agents",
    "check": "prove that cases are sound",
    "new": "write a small new case",
    "report": "tables, statistics and the page of one or more runs",
    "compare": "say whether the data can tell two agents apart",
    "export": "write a case or a run in another format",
    "doctor": "check the engine, the keys and the network",
    "clean": "save and remove what killed runs left, and free stale caches",
    "validate-cfg": "check an LLM config",
    "completion": "print a shell's completion script",
}


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = f"See `{self.prog} --help`."
        if message.startswith("unrecognized arguments: "):
            word = message.split()[2].partition("=")[0]
            near = suggest(word, self._option_string_actions if word.startswith("-") else COMMANDS)
            hint = near if near.startswith("Did") else hint
        raise InputError(f"{message}. {hint}")


class Terminal(logging.Handler):
    """Messages go to stderr, with secrets masked and control codes made visible."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looked up each time: the live display puts its own stream there.
            print(for_terminal(record.getMessage()), file=sys.stderr, flush=True)
        except OSError:
            self.setLevel(logging.CRITICAL + 1)


def parser_for(command: str, prog: str) -> ArgumentParser:
    module = import_module(f"cbrun.cli.{command.replace('-', '_')}")
    summary, _, examples = (module.__doc__ or "").partition("\n\n")
    if command == "run":
        examples += "\ncommands (each has --help):\n" + "\n".join(f"  {n:<14}{what}" for n, what in COMMANDS.items())
    parser = Parser(
        prog, description=summary, epilog=examples, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"cbrun {__version__}")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each docker command as it runs")
    module.configure(parser)
    parser.set_defaults(main=module.main)
    return parser


def cbrun() -> NoReturn:
    words = sys.argv[1:] or ["--help"]
    at = next((at for at, word in enumerate(words) if word not in ("-v", "--verbose")), 0)
    if words[at] in COMMANDS:
        _exit("cbrun", words[at], f"cbrun {words[at]}", words[:at] + words[at + 1 :])
    _exit("cbrun", "run", "cbrun", words)


def cbrun_judge() -> NoReturn:
    _exit("cbrun-judge", "judge", "cbrun-judge", sys.argv[1:] or ["--help"])


def _exit(program: str, command: str, prog: str, words: Sequence[str]) -> NoReturn:
    # Imports and records make many objects and little garbage.
    gc.set_threshold(50_000, 10, 10)
    log = logging.getLogger("cbrun")
    log.addHandler(Terminal())
    log.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # pyright: ignore[reportAttributeAccessIssue]
    try:
        args = parser_for(command, prog).parse_args(words)
        log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
        if cache_root := getattr(args, "cache_root", None):
            os.environ["CBRUN_CACHE_ROOT"] = os.path.abspath(cache_root)  # noqa: PTH100 (pathlib is slow to import)
        status = args.main(args)
        sys.stdout.flush()
    except CbrunError as error:
        if details := getattr(error, "log", b""):
            log.error("%s", details[-4000:].decode(errors="replace").strip())
        log.error("%s: %s", program, error)
        status = error.exit_status
    except (KeyboardInterrupt, Interrupted):
        log.error("%s: interrupted.", program)
        status = 130
    except BrokenPipeError:
        status = 141
    except OSError as error:
        log.error("%s: %s%s.", program, f"{error.filename}: " if error.filename else "", error.strerror or error)
        status = 2 if error.filename else 1
    if status in (130, 141):
        # The terminal or the pipe may be gone, and Python would complain as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
    gc.freeze()  # Or Python would spend a while on collecting what is about to go anyway.
    sys.exit(status)
