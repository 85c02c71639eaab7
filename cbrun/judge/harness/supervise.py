"""Runs the test command as the tests' user, under a clock, and keeps what it says."""

from __future__ import annotations

import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pwd import struct_passwd
    from typing import NoReturn

    from readers import Reader
    from sessions import Channel

LOG_HEAD, LOG_TAIL = 4 << 20, 256 << 10
KILL = 9


class Console:
    """Passes the runner's output on to the judge's log. Past a limit, only its end is kept."""

    def __init__(self) -> None:
        self.size, self.tail = 0, b""

    def write(self, data: bytes) -> None:
        if self.size < LOG_HEAD:
            sys.stderr.buffer.write(data)
            sys.stderr.buffer.flush()
        self.size += len(data)
        self.tail = (self.tail + data)[-LOG_TAIL:]

    def last_line(self) -> str:
        return self.tail.decode(errors="replace").strip().rpartition("\n")[2][-200:]

    def close(self) -> None:
        if self.size > LOG_HEAD + (1 << 16):
            cut = f"\n[cbrun: the output was cut; it had {self.size} bytes. Its end follows.]\n"
            sys.stderr.buffer.write(cut.encode() + self.tail)
        sys.stderr.buffer.write(b"" if self.tail.endswith(b"\n") or not self.tail else b"\n")
        sys.stderr.buffer.flush()


def become(user: struct_passwd, argv: list[str], env: dict[str, str], cwd: str) -> NoReturn:
    """Replace this process. It never returns into the supervisor's code, even after an error."""
    try:
        import signal

        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        # When memory runs out, the kernel must pick the tests and not their judge.
        if os.access("/proc/self/oom_score_adj", os.W_OK):
            with open("/proc/self/oom_score_adj", "w") as file:
                file.write("1000")
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        os.chdir(cwd)
        os.execve(argv[0], argv, env)
    except OSError as error:
        os.write(2, f"{error.filename}: {error.strerror}\n".encode(errors="replace"))
    finally:
        os._exit(126)


class Run:
    """One command. `exit_code` stays None if its time runs out."""

    def __init__(self, user: struct_passwd, argv: list[str], env: dict[str, str], cwd: str) -> None:
        self.exit_code: int | None = None
        self.survivors: list[str] = []
        self.console, self._uid = Console(), user.pw_uid
        (self._out, out), (self._err, err) = os.pipe(), os.pipe()
        for end in (out, err):
            os.fchown(end, user.pw_uid, user.pw_gid)  # Or the tests could not open /dev/stdout.
        self._pid = os.fork()
        if not self._pid:
            os.setsid()
            for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
                os.dup2(source, target)
            become(user, argv, env, cwd)
        os.close(out)
        os.close(err)

    def wait(self, deadline: float, channel: Channel | None = None, reader: Reader | None = None) -> None:
        """Wait for the command's exit and not for the end of its output, which a background child may hold."""
        import signal

        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake)
        show = self.console.write
        pipes = {self._out: lambda data: show(reader.feed(data) if reader else data), self._err: show, woken: len}

        def serve(seconds: float) -> bool:
            ready = select.select([*pipes, *(channel.sockets if channel else ())], [], [], max(seconds, 0))[0]
            for source in ready:
                if not isinstance(source, int):
                    assert channel
                    channel.serve(source)
                elif data := os.read(source, 1 << 16):
                    pipes[source](data)
                else:
                    del pipes[source]
            return bool(ready)

        while time.monotonic() < deadline:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                self.exit_code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
                break
            serve(min(deadline - time.monotonic(), 3600))
        patience = time.monotonic() + 3
        self.survivors = self._kill_all()
        while self._kill_all() and time.monotonic() < patience:
            time.sleep(0.005)
        while serve(0) and time.monotonic() < patience + 2:
            pass
        show(reader.feed(b"\n").rstrip(b"\n") if reader else b"")
        self.console.close()

    def _kill_all(self) -> list[str]:
        """Kill what the command left running, and name it. Of root's processes, only those in its session."""
        names = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{pid}/status", errors="replace") as file:
                    fields = {key: value for key, _, value in (line.strip().partition(":\t") for line in file)}
                ours = int(fields["Uid"].split()[0]) == self._uid != 0 or os.getsid(int(pid)) == self._pid
                if ours and (fields["State"][0] != "Z" or fields["Threads"] != "1"):
                    os.kill(int(pid), KILL)
                    names.append(fields["Name"])
            except (OSError, KeyError):
                continue
        return names
