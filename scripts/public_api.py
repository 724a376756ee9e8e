"""Prints the names in the public API, one on each line, from what `cargo doc` has written.

CI compares them with public-api.txt. After a change that is meant, run:

    cargo doc --workspace --no-deps && python3 scripts/public_api.py target/doc > public-api.txt
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The facade, and the crates that it exports whole.
CRATES = ["aq", "aq_amqp", "aq_kafka", "aq_postgres", "aq_server", "aq_xml"]
ITEM = re.compile(r'<li><a href="([^"]+)">([^<]+)</a></li>')
MEMBER = re.compile(r'id="(?:method|tymethod|variant|structfield|associated\w+)\.(\w+)(?:-\d+)?"')
END_OF_OWN_MEMBERS = re.compile(r'id="(?:deref-methods|\w+-implementations|implementors|foreign-)')


def names_in(folder: Path) -> Iterator[str]:
    for page, path in ITEM.findall((folder / "all.html").read_text(encoding="utf-8")):
        # The store contract is outside semantic versioning.
        if page.startswith(("#", "store/")):
            continue
        name = f"{folder.name}::{path}"
        yield name
        html = (folder / page).read_text(encoding="utf-8")
        own = END_OF_OWN_MEMBERS.split(html, maxsplit=1)[0]
        yield from (f"{name}::{member}" for member in MEMBER.findall(own))


def main() -> None:
    docs = Path(sys.argv[1])
    print(*sorted({name for crate in CRATES for name in names_in(docs / crate)}), sep="\n")


if __name__ == "__main__":
    main()
