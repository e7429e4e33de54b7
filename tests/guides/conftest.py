import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from knndist.cli import main

GUIDES = Path(__file__).parents[2] / "docs/guides"


class Guide:
    """Runs a guide's code blocks. `names` holds the variables that its Python blocks have set."""

    def __init__(self, page, scheduler):
        self.text = (GUIDES / page).read_text(encoding="utf-8")
        self.scheduler, self.names = scheduler, {}

    def follow(self, heading):
        """Run the blocks under a heading, and return what each command printed."""
        section = self.text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
        printed = []
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", section, re.M | re.S):
            if language == "python":
                exec(code, self.names)
            else:
                printed += map(self._run, code.replace("\\\n", "").splitlines())
        return printed

    def _run(self, line):
        command, _, redirected_to = line.partition(" > ")
        program, *arguments = shlex.split(command)
        assert program == "knndist"
        if "--out" in arguments:  # One shared cluster is quicker than a new one for each command.
            arguments += ["--scheduler", self.scheduler]
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        if redirected_to:
            Path(redirected_to).write_text(done.stdout, encoding="utf-8")
        return done.stdout


@pytest.fixture
def open_guide(tmp_path, monkeypatch, local_cluster):
    """Opens a page of docs/guides, to be followed in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda page: Guide(page, local_cluster.scheduler_address)
