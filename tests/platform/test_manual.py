"""The manual has no dead link and no page that the index leaves out."""

import re
from pathlib import Path

from tests.support.environment import ROOT

PAGES = sorted((ROOT / "docs").rglob("*.md"))
MARKDOWN = [*sorted(ROOT.glob("*.md")), *PAGES]
CODE = (".github", "benchmarks", "charts", "crds", "e2e", "examples", "operator", "scripts", "tests", "trainer_image")


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def relative_links(page: Path) -> list[str]:
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))


def anchors(page: Path) -> list[str]:
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def leads_somewhere(link: str, page: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_leads_to_a_file_and_a_heading_that_exist():
    links = [(page, link) for page in MARKDOWN for link in relative_links(page)]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not leads_somewhere(link, page)] == []


def test_no_page_has_two_headings_with_one_anchor():
    assert [f"{page.name}#{each}" for page in PAGES for each in anchors(page) if anchors(page).count(each) > 1] == []


def test_every_page_that_is_named_by_its_path_exists():
    files = [ROOT / "Makefile", *MARKDOWN, *(file for folder in CODE for file in (ROOT / folder).rglob("*"))]
    named = [
        (file, path.decode())
        for file in files
        if file.is_file() and file.suffix != ".pyc"
        for path in re.findall(rb"(?<![\w/])docs/[\w/-]+\.(?:md|svg)(?:#[\w-]+)?", file.read_bytes())
    ]
    assert named
    missing = [(file, path) for file, path in named if not leads_somewhere(path, ROOT / "README.md")]
    assert [f"{file.relative_to(ROOT)}: {path}" for file, path in missing] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / link for link in relative_links(index)}
    assert [page.name for page in PAGES if page not in listed] == [index.name]


def test_every_file_and_folder_that_the_architecture_names_exists():
    paths = [f"{each}/" if each.is_dir() else str(each) for folder in CODE for each in (ROOT / folder).rglob("*")]
    page = prose(ROOT / "docs/how-it-works/architecture.md")
    named = re.findall(r"`([\w./-]+(?:\.py|\.sh|\.yaml|/))`", page)
    assert named
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []
