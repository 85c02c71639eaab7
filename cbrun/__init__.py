"""cbrun: give a coding agent a task in a container, then score its work with hidden tests."""

__version__ = "0.1.0"
