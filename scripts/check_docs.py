"""Checks the project's Markdown for what would mislead a reader.

It reports a relative link to a missing file or heading, and a Rust block with a line that rustdoc
hides (`# …`) but every other viewer shows. It exits 1 if it finds any.

    python3 scripts/check_docs.py            # every Markdown file that Git knows or could add
    python3 scripts/check_docs.py README.md  # only these
"""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).resolve().parent.parent
FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})\s*(.*)")
# Rustdoc also takes a block for Rust if it names no language, or only attributes.
RUST = re.compile(r"$|(rust|no_run|ignore|should_panic|compile_fail|test_harness)\b")
HIDDEN = re.compile(r"\s*#(\s|$)")
HEADING = re.compile(r"#{1,6}\s+(.*?)[\s#]*$")
CODE_SPAN = re.compile(r"(`+).+?\1")
LINK = re.compile(r"\]\(\s*([^)\s]+)[^)]*\)|^\s*\[[^\]^]+\]:\s*(\S+)")


class Line(NamedTuple):
    number: int
    text: str
    language: str | None
    """What follows the opening fence of the line's code block, or None outside a block."""


def lines_of(page: Path) -> Iterator[Line]:
    opening, language = "", None
    for number, text in enumerate(page.read_text(encoding="utf-8").splitlines(), 1):
        fence = FENCE.match(text)
        if fence and language is None:
            opening, language = fence.groups()
        elif fence and fence[1].startswith(opening) and not fence[2]:
            language = None
        else:
            yield Line(number, text, language)


@cache
def anchors_of(page: Path) -> set[str]:
    """The anchors that GitHub gives the page's headings."""
    titles: Counter[str] = Counter()
    for line in lines_of(page):
        if line.language is None and (heading := HEADING.match(line.text)):
            title = LINK.sub("", heading[1]).lower()
            titles[re.sub(r"[^\w -]", "", title).replace(" ", "-")] += 1
    return {f"{title}-{n}" if n else title for title, count in titles.items() for n in range(count)}


def link_problem(page: Path, link: str) -> str | None:
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return None
    target = (page.parent / unquote(url.path)).resolve() if url.path else page
    if not target.exists():
        return f"the link {link} leads to no file"
    if url.fragment and target.suffix == ".md" and unquote(url.fragment) not in anchors_of(target):
        return f"the link {link} leads to no heading"
    return None


def problems_in(page: Path) -> Iterator[tuple[int, str]]:
    for line in lines_of(page):
        if line.language is None:
            for inline, reference in LINK.findall(CODE_SPAN.sub("", line.text)):
                if problem := link_problem(page, inline or reference):
                    yield line.number, problem
        elif RUST.match(line.language) and HIDDEN.match(line.text):
            yield line.number, "a Rust block has a line that only rustdoc hides"


def all_pages() -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.md"]
    names = subprocess.check_output(command, cwd=ROOT, encoding="utf-8").split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def main() -> int:
    pages = [Path(name) for name in sys.argv[1:]] or all_pages()
    reports = [f"{page}:{line}: {problem}" for page in pages for line, problem in problems_in(page)]
    for report in reports:
        print(report)
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main())
