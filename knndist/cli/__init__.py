"""The command line: parse, call the pipeline, print."""

from knndist.cli.commands import main

__all__ = ["main"]
