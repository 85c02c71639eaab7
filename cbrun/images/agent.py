"""The images of a trial: the case's own, `:deliverable`, `:agent`, and the layer of an agent's `install_script`."""

from collections.abc import Sequence

from msgspec import Struct

from cbrun import docker
from cbrun.agents.config import AGENT_FILES, Agent
from cbrun.agents.spec import Toolkit
from cbrun.bundle import NOTHING, Bundle, Entry
from cbrun.case import TOOLS, Case, Image
from cbrun.errors import CannotRun, CbrunError
from cbrun.files import digest
from cbrun.images import published, runtime
from cbrun.images.build import Built, dockerfiles, ensure
from cbrun.images.shims import shim_layer
from cbrun.images.toolkit import toolkit_dir, toolkit_image
from cbrun.once import ahead, once
from cbrun.render import render

Pinned = tuple[Toolkit, str]
"""A CLI and its exact version."""


class Images(Struct, frozen=True, kw_only=True):
    solve: Built
    judge: Built
    deliverable: str | None = None
    mounts: tuple[str, ...] = ()
    """For the solve container: a CLI that comes from a volume."""
    emulated: bool = False
    recipes: Bundle = NOTHING
    """The Dockerfiles, with the scripts that they run."""


def pinned(agents: Sequence[Agent]) -> tuple[Pinned, ...]:
    found = {(agent.spec.toolkit, agent.cli_version or "latest") for agent in agents if agent.spec.toolkit}
    return tuple(sorted(found, key=lambda pair: (pair[0].command, pair[1])))


def prepare_tools() -> None:
    runtime.fill_volume(runtime.runtime_image(), runtime.RUNTIME_DIR)


def prepare(case: Case, agent: Agent | None, clis: Sequence[Pinned], *, force: bool, allow_emulated: bool) -> Images:
    """Make the images exist. `clis` are those of the whole run, which share one `:agent` image."""
    layer = agent and (agent.spec, agent.files, agent.cli_version)
    key = "images", digest(case.image, case.layers, case.denylist, layer, clis, force, allow_emulated)
    return once(key, lambda: _prepare(case, agent, clis, force, allow_emulated))


def _prepare(case: Case, agent: Agent | None, clis: Sequence[Pinned], force: bool, allow_emulated: bool) -> Images:
    ahead(prepare_tools)
    own = pinned([agent] if agent else [])
    if case.image.platform:
        _refuse_emulation(case.image.platform, case.image.name, allow_emulated)
    theirs = case.layers and published.find_matching(case.layers)
    source = Image(name=theirs) if theirs else case.image
    base = ensure(source, force=force)
    emulated = _refuse_emulation(base.platform, base.tag, allow_emulated)
    libc = _libc(base) if clis or own else "glibc"
    # A build cannot copy between images of two architectures everywhere, and a volume needs no build.
    baked = [] if emulated else [cli for cli in _copied(case, clis) if cli in own or _installs(cli, base, libc)]
    mounts: list[str] = []
    for toolkit, version in set(own) - set(baked):
        image, folder = toolkit_image(toolkit, version, base.arch, libc), toolkit_dir(toolkit, version)
        runtime.fill_volume(image, folder)
        mounts += runtime.volume_mount(image, folder)
    platform = base.platform if emulated else None
    deliverable = None if theirs else _deliverable(case, platform)
    judge = _agent_image(case, source, baked, base.arch, libc, platform)
    solve = _install_layer(judge, agent, platform)
    if deliverable:
        ahead(lambda: ensure(solve, force=force))
        ensure(deliverable, force=force)
    prepare_tools()
    return Images(
        solve=ensure(solve, force=force),
        judge=ensure(judge, force=force),
        deliverable=deliverable.alias if deliverable else theirs or base.tag,
        mounts=tuple(mounts),
        emulated=emulated,
        recipes=_recipes(solve, deliverable),
    )


def foresee(case: Case, agent: Agent, clis: Sequence[Pinned]) -> Images:
    """What `prepare` would give on an ordinary engine, without asking one. Images go by their readable names."""
    baked = _copied(case, clis)
    judge = _agent_image(case, case.image, baked, "amd64", "glibc", None)
    solve, deliverable = _install_layer(judge, agent, None), _deliverable(case, None)
    mounts = [
        word
        for cli in set(pinned([agent])) - set(baked)
        for word in runtime.volume_mount(toolkit_image(*cli, "amd64", "glibc"), toolkit_dir(*cli))
    ]
    recipes = _recipes(solve, deliverable)
    return Images(solve=Built.named(solve), judge=Built.named(judge), mounts=tuple(mounts), recipes=recipes)


def _copied(case: Case, clis: Sequence[Pinned]) -> list[Pinned]:
    """The CLIs that go into `:agent`. A PyPI agent is 700 MB of small files, too slow to copy for each case."""
    return [cli for cli in clis if case.layers and cli[0].registry == "npm"]


def _refuse_emulation(platform: str, name: str, allowed: bool) -> bool:
    wanted, native = platform.split("/")[1], docker.engine().arch
    if wanted != native and not allowed:
        raise CannotRun(
            f"{name} is an {wanted} image and this engine is {native}. Emulation eats the agent's clock; "
            "give --allow-emulated to run it anyway."
        )
    return wanted != native


def _libc(image: Built) -> str:
    def look() -> str:
        prepare_tools()
        mount = runtime.volume_mount(runtime.runtime_image(), runtime.RUNTIME_DIR)
        listing = docker.run("run", "--rm", "--network=none", *mount, f"--entrypoint={TOOLS}/ls", image.id, "/lib/")
        return "musl" if b"libc.musl-" in listing else "glibc"

    return once(("libc", image.id), look)


def _installs(cli: Pinned, base: Built, libc: str) -> bool:
    """Another agent's CLI that cannot be installed must not stop this one."""
    try:
        return bool(ensure(toolkit_image(*cli, base.arch, libc)))
    except CbrunError:
        return False


def _deliverable(case: Case, platform: str | None) -> Image | None:
    if not case.layers:
        return None
    return Image(
        name=case.layers.repository,
        stage="deliverable",
        alias=f"{case.layers.repository}:deliverable",
        dockerfile=render("deliverable.Dockerfile.j2"),
        context=(case.layers.public + case.layers.hidden).under("files"),
        parents={"BASE": case.image},
        platform=platform,
    )


def _agent_image(
    case: Case, source: Image, clis: Sequence[Pinned], arch: str, libc: str, platform: str | None
) -> Image:
    if not case.layers:
        return source
    shims, shim_files = shim_layer(case.denylist) if case.denylist else ("", NOTHING)
    folders = [(toolkit_dir(toolkit, version), toolkit.command) for toolkit, version in clis]
    toolkits = {f"TOOLKIT_{number}": toolkit_image(*cli, arch, libc) for number, cli in enumerate(clis, 1)}
    script = Bundle.of({"agent_image.sh": render("agent_image.sh.j2")})
    return Image(
        name=case.layers.repository,
        stage="agent",
        alias=f"{case.layers.repository}:agent",
        dockerfile=render("agent.Dockerfile.j2", toolkits=folders, shims=shims, public=bool(case.layers.public)),
        context=case.layers.public.under("files") + shim_files + script,
        parents={"BASE": source, **toolkits},
        platform=platform,
    )


def _install_layer(base: Image, agent: Agent | None, platform: str | None) -> Image:
    if not agent or not (agent.files or agent.spec.install_script):
        return base
    context = Bundle(lambda: [Entry("agent", None, 0o755)]) + agent.files.under("agent")
    if script := agent.spec.install_script:
        values = {"script": script.replace("\r\n", "\n"), "env": agent.spec.env, "folder": AGENT_FILES}
        context += Bundle.of({"install.sh": render("install.sh.j2", **values)})
    name = f"cbrun/install-{digest(agent.spec.name, base.name)}"
    return Image(
        name=name,
        stage="install",
        alias=f"{name}:latest",
        dockerfile=render("install.Dockerfile.j2", folder=AGENT_FILES, install=bool(script)),
        context=context,
        parents={"BASE": base},
        platform=platform,
    )


def _recipes(solve: Image, deliverable: Image | None) -> Bundle:
    texts = dockerfiles(solve) | (dockerfiles(deliverable) if deliverable else {})
    return Bundle.of(texts | _build_scripts(solve))


def _build_scripts(image: Image) -> dict[str, bytes]:
    """cbrun's own, from the build contexts of an image and its ancestors."""
    found = {name: text for parent in image.parents.values() for name, text in _build_scripts(parent).items()}
    held = [(entry.path, entry.content) for entry in image.context.entries if entry.path.endswith((".sh", ".awk"))]
    return found | {name: text for name, text in held if isinstance(text, bytes) and b"# Rendered from " in text[:200]}
