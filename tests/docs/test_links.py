"""Every relative link leads to a file and a heading, also for a reader in the repository."""

import re

import pytest

from manual import ROOT

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/index.md"
    assert set(MANUAL) - {index.parent / link.partition("#")[0] for link in links(index)} == {index}


def test_the_architecture_names_every_source_folder_and_only_files_that_exist():
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", prose(ROOT / "docs/architecture.md")))
    assert {f"{path.parent.name}/" for path in ROOT.glob("*/__init__.py")} <= named
    # A subfolder or file in the table of folders is named without the folder of its row.
    assert [name for name in named if not (ROOT / name).exists() and not any(ROOT.glob(f"*/{name}"))] == []
