"""Checks the manual's lists of keys and flags against the code, and its links against its pages."""

import re
from pathlib import Path
from typing import get_args

import click
import pytest

from knndist.cli import main
from knndist.config.flags import JOB_KEYS
from knndist.config.job import Job, Section

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def table_rows(page, first_heading):
    """Return each row of the tables whose first column has this heading, as its cells' code."""
    text = prose(ROOT / "docs/reference" / page)
    bodies = re.findall(rf"(?m)^\| {first_heading} \|.*\n\|---.*\n((?:\|.*\n)+)", text)
    rows = [line.split(" | ") for body in bodies for line in body.splitlines()]
    return [[re.findall(r"`(.+?)`", cell) for cell in row] for row in rows]


def job_keys():
    for name, field in Job.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        sections = [kind for kind in kinds if kind in Section.__subclasses__()]
        if sections:
            yield from (f"{name}.{key}" for key in sections[0].model_fields)
        else:
            yield name


def test_the_reference_lists_exactly_the_job_keys():
    listed = [key for row in table_rows("keys.md", "Key") for key in row[0]]
    assert sorted(listed) == sorted(job_keys())


def test_the_reference_lists_exactly_the_commands():
    listed = [row[0][0].split()[1] for row in table_rows("commands.md", "Command")]
    assert sorted(listed) == sorted(main.commands)


def test_the_reference_lists_exactly_the_flags_with_their_keys():
    rows = table_rows("commands.md", "Flag")
    options = [param for command in (main, *main.commands.values()) for param in command.params]
    flags = {flag for option in options if isinstance(option, click.Option) for flag in option.opts}
    assert {usage.split()[0] for row in rows for usage in row[0]} == flags

    pairs = [pair for row in rows for pair in zip(row[0], row[1], strict=False)]
    assert set(JOB_KEYS.items()) <= {(flag.split()[0], key.split()[0]) for flag, key in pairs}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)(.+?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
