"""A scripted model on the host's loopback, to run the real agent CLIs with no key and at no cost."""

from cbrun.scripted.server import MODEL, Request, ScriptedModel
from cbrun.scripted.solution import write_commands

__all__ = ["MODEL", "Request", "ScriptedModel", "write_commands"]
