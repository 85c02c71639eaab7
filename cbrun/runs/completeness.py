"""What a case's hidden tests need from /app that its specification never mentions."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from cbrun import files
from cbrun.benchmarks.codingbench.cases import hidden_files
from cbrun.benchmarks.codingbench.command import judged_command
from cbrun.benchmarks.codingbench.folder import CaseFolder, Milestone
from cbrun.bundle import Bundle
from cbrun.runs import needs
from cbrun.runs.needs import Need

SOURCE = re.compile(r".*\.(py|[cm]?[jt]s|sh|bats|go|[ch]|cc|[ch]pp|rs|zig|java|rb)")
FOREIGN = {"node_modules", ".venv", "venv", "site-packages", "vendor", "third_party"}


def is_source(path: str) -> bool:
    return bool(SOURCE.fullmatch(path)) and not FOREIGN & {*path.split("/")}


def is_test_code(path: str, milestone: Milestone) -> bool:
    """Source files in a data folder are input to the product, not tests of it."""
    data = re.search(r"(^|/)(fixtures?|(test_?)?data|samples)/", path)
    return path in milestone.test_files.values() or (is_source(path) and not data)


def sources(bundle: Bundle, top: str) -> dict[str, bytes]:
    """A bundle's own source files, by their path below `top`."""
    return {
        entry.path.removeprefix(f"{top}/"): entry.content
        for entry in bundle.entries
        if isinstance(entry.content, bytes) and is_source(entry.path)
    }


def suite_needs(case: CaseFolder, milestone: Milestone) -> list[tuple[Path, Need]]:
    """Each with its file. What the hidden files supply to one another is left out."""
    hidden = hidden_files(case, milestone)
    paths = [PurePosixPath(entry.path) for entry in hidden.entries]
    modules = {path.stem for path in paths if path.suffix == ".py" and path.parent / "__init__.py" not in paths}
    modules |= {
        path.stem for path in paths if path.suffix == ".py" and path.parent == PurePosixPath("tests/final/tests")
    }
    modules |= {path.parent.name for path in paths if path.name == "__init__.py"} | {"tests", "conftest"}
    headers = {path.name for path in paths if path.suffix in (".h", ".hpp")}

    manifest = files.read_text(milestone.manifest_path)
    line = manifest.count("\n", 0, manifest.find('"test_command"')) + 1
    command = judged_command(milestone.manifest.test_command, milestone.test_files)
    found = [(milestone.manifest_path, need) for need in needs.of_command(command, line)]
    if milestone.workdir != ".":
        found.append((milestone.manifest_path, Need("file", milestone.workdir, line)))
    for name, content in sources(hidden, "tests/final").items():
        if is_test_code(name, milestone):
            text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
            found += [(milestone.folder / name, need) for need in needs.of_file(name, text)]
    return [(path, n) for path, n in found if n.root not in modules and PurePosixPath(n.text).name not in headers]


def unspecified(
    wanted: list[tuple[Path, Need]],
    specification: str,
    provided: Collection[str],
    reference: Mapping[str, str] | None,
) -> Iterator[tuple[Path, Need]]:
    """The first place of each need that the text lacks.

    `provided` holds the environment's Python modules. `reference` maps each path of the built reference to its source.
    """
    words, phrases = set(re.findall(r"\w+", specification)), {}
    code = "\n".join((reference or {}).values())
    # An attribute that the reference only reads is some library's.
    defined = set(re.findall(r"(?<![.\w])\w+|(?<=\.)\w++(?=\s*(?:=[^=]|:[ \t]*\w))", code))
    reference_paths = {"/".join(p[i:]) for p in (path.split("/") for path in reference or ()) for i in range(len(p))}
    go_module = re.search(r"(?m)^module\s+(\S+)", (reference or {}).get("go.mod", ""))
    go_ours = {need.text for _, need in wanted if go_module and need.text.startswith(go_module[1])}

    def mentioned(part: str) -> bool:
        if part not in words and part not in phrases:
            phrases[part] = not part.isidentifier() and re.search(rf"(?<!\w){re.escape(part)}(?!\w)", specification)
        return part in words or bool(phrases[part])

    def real(need: Need) -> bool:
        """A test may also name a thing to show that it is absent, or as mere data. The reference tells."""
        if need.kind == "module" and not need.root:
            return need.text in go_ours
        if reference is None or (need.kind == "module" and need.sure):
            return need.sure
        if need.kind == "module":
            return bool({need.root, f"{need.root}.py"} & reference_paths)
        if need.kind == "name":
            ours = (
                need.sure or not need.root or need.root in go_ours or {need.root, f"{need.root}.py"} & reference_paths
            )
            return bool(ours and (need.text in defined or {need.text, f"{need.text}.py"} & reference_paths))
        path = str(PurePosixPath(need.text))
        spellings = {path, f"{path}.js"} & reference_paths
        return bool(spellings) if need.sure else path in reference

    seen: set[str] = set()
    for path, need in sorted(wanted, key=lambda pair: (pair[0], pair[1].line, -len(pair[1].text))):
        parts = need.text.split("." if need.kind == "module" and need.root else "/")
        missing = {part for part in parts if part not in ("", ".", "..") and not mentioned(part)}
        if need.kind == "build file":
            # Where the specification gives the command, it asks for whatever the command reads.
            tools = "|".join(tool for tool, name in needs.BUILD_FILES.items() if name == need.text)
            if re.search(rf"(?m)(`|^[ \t]*(\$ )?|&& )({tools})\b", specification):
                continue
        if missing - seen and need.root not in provided and real(need):
            seen |= missing
            yield path, need
