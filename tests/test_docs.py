"""Links in the Markdown files, and the pages that the code names, lead somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
SOURCES = [
    ROOT / "docker-compose.yml",
    *(
        path
        for folder in ("core", "stream", "batch", "cli", "bench", "infra")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".py", ".yml", ".yaml", ".json", ".js", ".html"}
    ),
]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def exists(link, folder, page):
    name, _, anchor = link.partition("#")
    target = folder / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_has_its_file_and_heading():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!\w+:)(.+?)\)", prose(page))
    ]
    assert links
    assert [(page, link) for page, link in links if not exists(link, page.parent, page)] == []


def test_every_page_that_the_code_or_an_alert_names_exists():
    links = [
        (path, link)
        for path in SOURCES
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.\w+(?:#[\w-]+)?", path.read_text())
    ]
    assert links
    assert [(path, link) for path, link in links if not exists(link, ROOT, path)] == []
