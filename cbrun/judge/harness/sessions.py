"""The supervisor's end of the result channel. Each start of the launcher is one session.

A launcher connects before any of the submission's code runs, and gets a key. Every message is signed with it and
numbered, so what other code writes, alters or drops shows.
"""

from __future__ import annotations

# `socket` and `hashlib` are the same, but take longer to import than a small suite takes to run.
import _socket as socket
import os
from _blake2 import blake2b

MAX_BYTES, MAX_SESSIONS = 512 << 20, 900
SEVERITY = ("", "passed", "skipped", "failed", "error")


class Session:
    def __init__(self) -> None:
        self.key = os.urandom(32)
        self.sent: dict[str, int] = {}
        self.said: set[str] = set()
        """The stages that it has reached: ready, submission, restart, collected, end."""
        self.collected: list[str] = []
        self.tests: list[dict] = []
        self.open: dict[str, dict] = {}

    def report(self, test_id: str, phase: str, status: str, seconds: str, message: str) -> None:
        """Fold the phases and subtests of a test into one entry, which has the worst of their outcomes."""
        test = self.open.get(test_id)
        if test is None or (phase == "setup" and test["status"]) or phase in test["phases"] & {"call"}:
            test = self.open[test_id] = {"id": test_id, "status": "", "message": "", "seconds": 0.0, "phases": set()}
            self.tests.append(test)
        test["phases"].add(phase)
        test["seconds"] += float(seconds) if phase != "subtest" and 0 < float(seconds) < 1e9 else 0
        if status == "rerun":
            self.tests.remove(self.open.pop(test_id))
        elif status == "passed" and phase != "call":
            return
        elif SEVERITY.index(status) > SEVERITY.index(test["status"]) and test["status"] != "failed":
            test.update(status=status, message=message)

    def results(self) -> list[dict]:
        """An entry for each test that was collected or reported."""
        waiting: dict[str, int] = {}
        for test_id in self.collected:
            waiting[test_id] = waiting.get(test_id, 0) + 1
        for test in self.tests:
            waiting[test["id"]] = waiting.get(test["id"], 0) - 1
            if not test["status"]:
                test.update(status="error", message="The run ended during this test.")
            elif test["status"] == "passed" and waiting[test["id"]] < 0:
                test.update(status="error", message="This result was reported more often than the test was collected.")
            del test["phases"]
            test["seconds"] = round(test["seconds"], 4)
        unrun = [test_id for test_id, left in waiting.items() for _ in range(left)]
        return self.tests + [{"id": name, "status": "error", "message": "", "missing": True} for name in unrun]


class Channel:
    def __init__(self, path: str, hidden: list[str]) -> None:
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(path)
        self._listener.listen()
        os.chmod(path, 0o666)
        self.sockets: dict[socket.socket, Session | None] = {self._listener: None}
        self.sessions: list[Session] = []
        self.findings: dict[tuple[str, str], dict] = {}
        self.notes: dict[str, list[str]] = {}
        self._size, self._hidden = 0, hidden
        self._opened: set[str] = set()
        self._suspect: set[str] = set()

    def find(self, kind: str, subject: str, message: str, proof: str = "", file: str = "", line: str = "") -> None:
        if len(self.findings) < 200 or proof:
            finding = {"kind": kind, "message": message, "proof": bool(proof), "subject": subject}
            if proof or (kind, subject) not in self.findings:
                self.findings[kind, subject] = dict(finding, file=file or None, line=int(line[:9]) if line else None)

    def serve(self, source: socket.socket) -> None:
        session = self.sockets[source]
        try:
            if session is None:
                return self._greet(socket.socket(fileno=source._accept()[0]))  # pyright: ignore
            data = source.recv(1 << 17)
            self._size += len(data)
            if data and self._size < MAX_BYTES:
                return self._read(source, session, data)
        except (ValueError, TypeError, IndexError):
            self._forged()
        except OSError:
            pass
        if session:
            del self.sockets[source]
            source.close()
        return None

    def _forged(self) -> None:
        self.find("forged_result", "", "Something other than the test runner wrote to the result channel.", "proof")

    def _greet(self, peer: socket.socket) -> None:
        if len(self.sessions) >= MAX_SESSIONS:
            return self._forged()
        peer.setblocking(False)
        session = self.sockets[peer] = Session()
        self.sessions.append(session)
        peer.send(session.key)
        return None

    def _read(self, peer: socket.socket, session: Session, data: bytes) -> None:
        sender, number, kind, *fields = data[16:].decode(errors="replace").split("\0")
        signed = blake2b(data[16:], key=session.key, digest_size=16).digest() == data[:16]
        if not signed or int(number) != session.sent.get(sender, 0):
            raise ValueError
        session.sent[sender] = int(number) + 1
        if kind == "test":
            session.report(*fields)
        elif kind == "collect":
            session.collected += fields
        elif kind == "finding":
            self.find(*fields)
        elif kind == "note":
            self.notes.setdefault(fields[0], []).extend(fields[1:])
        elif kind == "opened":
            path, was_read = fields
            if was_read and path not in self._opened:
                self._suspect.add(path)
            self._opened.add(path)
        elif kind == "collected":
            session.said.add(kind)
            self.forget_reads()
            peer.send(b"go")
        else:
            session.said.add(kind)

    def forget_reads(self) -> None:
        """An access time of 0 means unread: the kernel moves it at the next read, whichever process that is."""
        self._opened.clear()
        for path in self._hidden:
            os.utime(path, ns=(0, os.stat(path).st_mtime_ns))

    def read_by_others(self, sources: list[str]) -> list[str]:
        """The hidden files that another process read before the runner did, and that no test had pointed it to."""
        read = self._suspect | {path for path in sources if path not in self._opened and os.stat(path).st_atime}
        named = "\0".join(self.notes.get("named", ())) + "\0"
        folders = tuple(name.rstrip("/") + "/" for name in self.notes.get("named", ()) if os.path.isdir(name))
        return sorted(path for path in read if os.path.basename(path) not in named and not path.startswith(folders))
