"""Loaded by every Python process of these tests. None may aim at an address off the test hosts."""

import os
import sys
from pathlib import Path


def refuse_strays(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
        if not host.startswith(("127.", "::1", "localhost", "10.77.0.")):
            Path(os.environ["WATCHED"], f"stray-{host}").touch()
            raise PermissionError(f"{host} is not a test host")


sys.addaudithook(refuse_strays)
