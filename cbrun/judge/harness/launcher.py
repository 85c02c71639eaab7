"""Starts pytest or unittest apart from the workspace, and reports each test to the supervisor.

usage: launcher.py (pytest | unittest) ARG...

It needs only its arguments and its environment, so a suite may start it again with `sys.orig_argv`.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

HERE = os.path.dirname(os.path.abspath(__file__))
MAX_FIELD = 8000


def connect(speakers: set[int]) -> Callable[..., None]:
    """Returns `send(kind, *fields)`, for the modules whose namespaces have their ids in `speakers`.

    All that it calls is bound here, before anything can be patched.
    """
    import _socket
    from _blake2 import blake2b

    peer = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        peer.connect(f"{HERE}/channel")
    except FileNotFoundError:  # In `replay.sh shell`, nobody listens.
        return lambda *_: None
    from _thread import get_ident
    from itertools import count

    sign = blake2b(key=peer.recv(32), digest_size=16).copy
    channel, write, read, getpid, random, text = peer.detach(), os.write, os.read, os.getpid, os.urandom, str
    frame = sys._getframe
    senders: dict[tuple[int, int], tuple[str, Callable[[], int]]] = {}
    # A process id may come round again, so each fork numbers its messages under a new name.
    os.register_at_fork(after_in_child=senders.clear)

    def send(kind: str, *fields: object) -> None:
        caller = frame().f_back
        if caller is None or id(caller.f_globals) not in speakers:
            kind, fields = "finding", ("forged_result", "", "The submission used the judge's result channel.", "proof")
        who = getpid(), get_ident()
        name, number = senders.get(who) or senders.setdefault(who, (random(8).hex(), count().__next__))
        parts = [text(field).replace("\0", "\\0") for field in fields]
        parts = [
            part[: MAX_FIELD // 2] + "\n[…]\n" + part[-MAX_FIELD // 2 :] if part[MAX_FIELD:] else part for part in parts
        ]
        body = "\0".join([name, text(number()), kind, *parts]).encode(errors="backslashreplace")
        signature = sign()
        signature.update(body)
        try:
            write(channel, signature.digest() + body)
            if kind == "collected":
                read(channel, 2)
        except OSError:
            pass  # A child may have closed its copy. If the runner's own is gone, the supervisor misses the end.

    return send


def hide_from_other_processes() -> None:
    """A program that the tests start has the same user. Keep it out of this process's memory and descriptors."""
    try:
        import ctypes
    except ImportError:
        return
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE


def main() -> int:
    import json

    runner, arguments = sys.argv[1], sys.argv[2:]
    if "PYTHONPATH" in os.environ or sys.flags.isolated:
        # Started again by the suite. Do so once more, as start.sh would.
        os.environ["CBRUN_PYTHONPATH"] = os.environ.pop("PYTHONPATH", "")
        os.execv(sys.executable, [sys.executable, "-s", "-u", *(f"-W{w}" for w in sys.warnoptions), *sys.argv])
    sys.orig_argv = [sys.executable, "-I", *(f"-W{option}" for option in sys.warnoptions), *sys.argv]
    with open(f"{HERE}/launcher.json") as file:
        settings = json.load(file)
    speakers = {id(globals())}
    send = connect(speakers) if "CBRUN_PROBE" not in os.environ else lambda *_: None
    hide_from_other_processes()

    sys.path[:] = [HERE, *(entry for entry in sys.path if entry != HERE)]
    from guards import Guards
    from imports import Imports

    guards = Guards(send, settings)
    speakers.add(id(vars(sys.modules["guards"])))
    imports = Imports(guards, settings)
    run = __import__(f"run_{runner}").run
    if "CBRUN_PROBE" in os.environ:
        return 0
    # The judge's modules must neither be found by name nor stand in for a module of the product.
    sys.path.remove(HERE)
    for name, module in list(sys.modules.items()):
        if name != "__main__" and (getattr(module, "__file__", None) or "").startswith(HERE):
            speakers.add(id(vars(module)))
            guards.integrity.watch(sys.modules.pop(name), "framework")
    for part in (guards, guards.integrity, imports):
        guards.integrity.watch(part, "framework", f"the judge's {type(part).__name__}")
    send("ready")
    sys.argv[:] = [runner, *arguments]
    return run(arguments, guards, imports)


if __name__ == "__main__":
    sys.exit(main())
