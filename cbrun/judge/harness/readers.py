"""Evidence from runners other than Python's: TAP (node's runner too), `go test -json` and JUnit XML."""

from __future__ import annotations

import json
import os
import re
import stat

MAX_LINE, MAX_MESSAGE, MAX_TESTS, MAX_REPORT_BYTES = 1 << 20, 8000, 500_000, 128 << 20
POINT = re.compile(r"( *)(not )?ok(?:\s+(\d+))?(?:\s+-)?(?:\s+(.*))?")
DIRECTIVE = re.compile(r"(?i)(?:^|\s)#\s*(skip|todo)\S*\s*(.*)")
NODE_FINDING = re.compile(r"cbrun-finding (proof|review) (\w+) (.{1,300})")


class Reader:
    """Takes a runner's output as it comes, so that noise costs no memory."""

    def __init__(self) -> None:
        self.tests: list[dict] = []
        self.findings: list[dict] = []
        self._rest = b""

    def feed(self, data: bytes) -> bytes:
        """Returns what the log should show."""
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[:MAX_LINE]
        return b"".join(self.read(line.decode(errors="replace").rstrip("\r")).encode() for line in lines)

    def add(self, name: str, status: str, message: str = "", seconds: float | None = None) -> dict:
        test = {"id": name[:1000], "status": status, "message": message[-MAX_MESSAGE:], "seconds": seconds}
        if len(self.tests) < MAX_TESTS:
            self.tests.append(test)
        elif status != "passed":
            self.tests[-1] = test
        return test

    def find(self, kind: str, message: str, proof: bool) -> None:
        finding = {"kind": kind, "subject": "", "message": message, "proof": proof}
        if finding not in self.findings and len(self.findings) < 50:
            self.findings.append(finding)

    def read(self, line: str) -> str:
        return line + "\n"

    def finish(self) -> str:
        """Why the tests cannot be taken as all there are, if so."""
        return ""


class Tap(Reader):
    def __init__(self, node_files: list[str] | None = None) -> None:
        super().__init__()
        self._files = node_files and {os.path.basename(path) for path in node_files if path.endswith(("js", "ts"))}
        self._planned: int | None = None
        self._points, self._fault = 0, ""
        self._last: dict = {}
        self._yaml: str | None = None

    def read(self, line: str) -> str:
        text, last = line.strip(), self._last
        if self._yaml is not None and (line.startswith(self._yaml) or not text):
            if line.rstrip() == f"{self._yaml}...":
                self._yaml = None
            else:
                self._detail(line[len(self._yaml) :])
        elif text == "---" and last and line.startswith(" " * (last["depth"] + 1)):
            self._yaml = line[: line.index("-")]
        elif (found := POINT.fullmatch(line.rstrip())) and len(found[1]) % 4 == 0:
            self._yaml = None
            self._point(len(found[1]), not found[2], found[3], found[4] or "")
        elif found := re.fullmatch(r"1\.\.(\d{1,9})(\s+#.*)?", line.rstrip()):
            self._planned = (self._planned or 0) + int(found[1])
        elif text.startswith("Bail out!"):
            self._fault = f"The test run bailed out: {text[9:209].strip()}"
        elif self._files is not None and (found := NODE_FINDING.search(text)):
            self.find(found[2], found[3], found[1] == "proof")
        elif text.startswith("#") and last.get("status") == "failed" and self._files is None:
            self._detail(text[1:].strip())
        return line + "\n"

    def _detail(self, line: str) -> None:
        test = self._last
        if found := re.fullmatch(r"duration_ms: (\d{1,12}\.?\d*)", line):
            test["seconds"] = round(float(found[1]) / 1000, 4)
        elif line == "type: 'suite'":
            test["group"] = True
        elif test["status"] in ("failed", "error") and len(test["message"]) < MAX_MESSAGE:
            test["message"] += line[:MAX_MESSAGE] + "\n"

    def _point(self, depth: int, ok: bool, number: str | None, text: str) -> None:
        self._points += not depth
        directive = DIRECTIVE.search(text)
        name = re.sub(r"\\([#\\])", r"\1", text[: directive.start()] if directive else text).strip() or f"test {number}"
        # A failure is one whatever its directive claims, except the expected failure that TODO marks.
        skipped = directive and (directive[1].lower() == "todo") != ok
        status = "skipped" if skipped else "passed" if ok else "failed"
        children = []
        for test in reversed(self.tests):
            if test["depth"] <= depth:
                break
            children.append(test)
        file = not depth and name.rpartition("/")[2] in (self._files or ())
        for child in children:
            child.update(id=child["id"] if file else f"{name}::{child['id']}"[:1000], depth=depth)
        self._last = self.add(name, status, directive[2] if directive and skipped else "")
        # Node reports a file that defines no test, or that exits early, as one passing test.
        group = file or (bool(children) and self._files is None)
        self._last.update(
            depth=depth, group=group, collecting=file, explained=any(c["status"] == "failed" for c in children)
        )
        if file and not ok:
            self._last["status"] = "error"

    def finish(self) -> str:
        self.tests = [t for t in self.tests if not (t["group"] and (t["status"] == "passed" or t["explained"]))]
        if self._fault or not (self._points or self._planned):
            return self._fault
        if self._planned is None:
            return "The TAP output has no plan (a line such as 1..12), so it may have been cut short."
        return (
            ""
            if self._planned == self._points
            else f"The TAP plan has {self._planned} tests, but {self._points} reported."
        )


class GoJson(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[tuple[str, str], dict] = {}
        self._said: dict[str, str] = {}
        self._failing: set[str] = set()
        self._witnesses: dict[str, set[str]] = {}

    def plant_witnesses(self, paths: list[str]) -> None:
        """Add a test with a new name to each file. Code that prints made-up results cannot know it beforehand."""
        for path in paths:
            with open(path, "r+", errors="replace") as file:
                if names := re.findall(r"(?m)^func (Test\w+)\(\w+ \*testing\.T\)", file.read()):
                    witness = names[-1] + os.urandom(4).hex()
                    file.write(f"\n func {witness}(t *testing.T) {{}}\n")
                    self._witnesses[witness] = set(names)

    def read(self, line: str) -> str:
        try:
            event = json.loads(line)
            action, package, name, output = (str(event.get(key, "")) for key in ("Action", "Package", "Test", "Output"))
            seconds = float(event.get("Elapsed", 0))
        except (ValueError, AttributeError, TypeError, OverflowError, RecursionError):
            return line + "\n"
        status, key = {"pass": "passed", "fail": "failed", "skip": "skipped"}.get(action), (package, name)
        if not name:
            self._said[package] = (self._said.get(package, "") + output)[-MAX_MESSAGE:]
            if status == "failed" and package not in self._failing:
                self.add(package, "error", self._said.get("", "") + self._said[package])["collecting"] = True
        elif action == "run":
            # The package's name is left out: the submission's go.mod chooses it.
            self._open[key] = self.add(name, "error")
        elif status and key in self._open:
            test = self._open.pop(key)
            test.update(status=status, seconds=seconds if 0 <= seconds < 1e9 else None)
            test["message"] = "" if status == "passed" else test["message"]
            self._failing.update([package] if status == "failed" else [])
        elif status:
            self.add(name, "error", "This result came without a start, or twice.")
        elif key in self._open and not output.lstrip().startswith(("=== ", "--- ")):
            self._open[key]["message"] = (self._open[key]["message"] + output)[-MAX_MESSAGE:]
        return "" if name in self._witnesses else output.encode(errors="replace").decode()

    def finish(self) -> str:
        ran = {test["id"] for test in self.tests}
        self.tests = [test for test in self.tests if test["id"] not in self._witnesses]
        unseen = [witness for witness, names in self._witnesses.items() if names & ran and witness not in ran]
        return "The results lack a test that the judge added, so they were made up or cut short." if unseen else ""


class JUnit(Reader):
    def __init__(self, pattern: str, uid: int) -> None:
        super().__init__()
        self._pattern, self._uid = pattern, uid
        for path in self._reports():
            os.unlink(path)  # A report that is there before the tests run was planted, or is stale.

    def _reports(self) -> list[str]:
        from glob import glob

        paths = glob(f"{self._pattern}/*.xml" if os.path.isdir(self._pattern) else self._pattern)
        return sorted(
            path for path in paths if (s := os.lstat(path)).st_uid == self._uid and not stat.S_ISDIR(s.st_mode)
        )

    def finish(self) -> str:
        reports, room = self._reports(), MAX_REPORT_BYTES
        for path in reports:
            status = os.lstat(path)
            room -= status.st_size
            if not stat.S_ISREG(status.st_mode) or room < 0:
                return f"The JUnit report {path} is not a plain file of at most {MAX_REPORT_BYTES >> 20} MB."
            with open(path, "rb") as file:
                if fault := self.parse(file.read(status.st_size)):
                    return f"The JUnit report {path} {fault}."
        return "" if reports else f"The test command wrote no JUnit report to {self._pattern}."

    def parse(self, data: bytes) -> str:
        from xml.parsers import expat

        parser, state = expat.ParserCreate(), {"test": {}, "text": False, "declared": 0}

        def start(tag: str, attributes: dict[str, str]) -> None:
            test = state["test"]
            if tag == "testcase":
                name = "::".join(filter(None, (attributes.get("classname"), attributes.get("name"))))
                seconds = re.fullmatch(r"\d{1,9}(\.\d*)?", attributes.get("time", ""))
                unrun = attributes.get("status") in ("notrun", "disabled", "skipped")
                state["test"] = self.add(name, "skipped" if unrun else "passed", "", seconds and float(seconds[0]))
            elif tag in ("failure", "error") or (tag == "skipped" and test.get("status") == "passed"):
                test = state["test"] = test or self.add("(outside any test)", "error")
                test.update(status="failed" if tag == "failure" else tag, message=attributes.get("message", "") + "\n")
                state["text"] = True
            elif tag == "testsuite":
                state["declared"] |= any(attributes.get(key, "").strip("0") for key in ("failures", "errors"))

        def end(tag: str) -> None:
            state["text"] = False
            if tag in ("testcase", "testsuite"):
                state["test"] = {}

        def text(part: str) -> None:
            if state["text"]:
                state["test"]["message"] = (state["test"]["message"] + part)[:MAX_MESSAGE]

        def refuse(*_: object) -> None:
            raise ValueError("it declares an entity")

        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler, parser.EntityDeclHandler = text, refuse
        try:
            # Runners copy control codes from the tests' output, which XML forbids.
            parser.Parse(
                data if b"\0" in data[:4] else re.sub(rb"[\0-\x08\x0b\x0c\x0e-\x1f]", b"?", data).lstrip(), True
            )
        except (expat.ExpatError, ValueError, LookupError) as error:
            return f"cannot be read: {error}"
        return "counts failures that none of its tests shows" if state["declared"] else ""
