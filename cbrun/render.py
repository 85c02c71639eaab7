"""The only module that touches Jinja.

A template's name is its path under `templates/` or `dockerfiles/`. Comments are `{## … ##}`, because the shell's
`${#x}` would open an ordinary one. `trim_blocks` is on, so keep block tags on lines of their own.
"""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from cbrun import __version__
from cbrun.errors import InputError
from cbrun.files import PACKAGE, cache_root
from cbrun.trust import CA_VARIABLES

if TYPE_CHECKING:
    import jinja2
    from jinja2.bccache import Bucket


def quote(value: str | int | float | PurePath) -> str:
    """One shell word."""
    if not isinstance(value, str | int | float | PurePath):
        raise TypeError(f"cannot put {type(value).__name__} into a shell script")
    return shlex.quote(str(value))


def words(values: Iterable[str]) -> str:
    """Several shell words."""
    return " ".join(quote(value) for value in values)


def _compiled_templates() -> "jinja2.BytecodeCache | None":
    """Compiling takes longer than all the rendering of a short run. Jinja checks each entry against its source."""
    import jinja2

    with suppress(OSError):
        (folder := cache_root() / "templates" / __version__).mkdir(parents=True, exist_ok=True)

        class Optional(jinja2.FileSystemBytecodeCache):
            def dump_bytecode(self, bucket: "Bucket") -> None:
                with suppress(OSError):
                    super().dump_bytecode(bucket)

        return Optional(str(folder))
    return None


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([PACKAGE / "templates", PACKAGE / "dockerfiles"]),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2"], default_for_string=False),
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        comment_start_string="{##",
        comment_end_string="##}",
        auto_reload=False,
        bytecode_cache=_compiled_templates(),
    )
    environment.filters.update(quote=quote, words=words)
    environment.globals.update(ca_variables=CA_VARIABLES)
    return environment


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def render_text(text: str, where: str, /, **values: Any) -> str:
    """Render a template that the user wrote."""
    import jinja2

    try:
        return _environment().from_string(text).render(values)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{where}:{error.lineno}: {error.message}") from None
    except jinja2.TemplateError as error:
        raise InputError(f"{where}: {error.message}. A template can use: {', '.join(sorted(values))}.") from None
