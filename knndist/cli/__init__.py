"""The command line: it parses arguments, calls the stages, and prints."""

from knndist.cli.commands import main

__all__ = ["main"]
