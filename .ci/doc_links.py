"""Fails if a Markdown page has a dead relative link or anchor, or names a path of the repository that does not exist.

A path is text between backticks that begins with one of the repository's top folders. In a table whose header names a
folder, the paths of the first column are inside that folder.
"""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from posixpath import dirname, join, normpath

ROOT = Path(__file__).resolve().parents[1]

FENCED = re.compile(r"^ *```.*?^ *```$", re.DOTALL | re.MULTILINE)
CODE = re.compile(r"`([^`]+)`")
LINK = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
PATH = re.compile(r"[\w.*-]+(/[\w.*-]*)+")
FOLDER_HEADER = re.compile(r"\| in `(\S+/)` \|")


def prose(page: str) -> str:
    """The page without its blocks of code, and with its line numbers."""
    return FENCED.sub(lambda block: "\n" * block[0].count("\n"), page)


def anchors(page: str) -> set[str]:
    """As GitHub makes them: a repeated heading gets a number."""
    headings = (LINK.sub("", heading).lower() for heading in HEADING.findall(prose(page)))
    counts = Counter(re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


def named_paths(line: str, table_folder: str | None, top_folders: set[str]) -> Iterator[str]:
    yield from (text for text in CODE.findall(line) if PATH.fullmatch(text) and text.split("/")[0] in top_folders)
    if table_folder:
        yield from (table_folder + text for text in CODE.findall(line.split("|")[1]))


def faults(pages: Mapping[str, str], files: set[str]) -> Iterator[str]:
    folders = {str(folder) for file in files for folder in PurePosixPath(file).parents}
    paths, top_folders = files | folders, {folder for folder in folders if "/" not in folder} - {"."}
    for name, page in pages.items():
        table_folder = None
        for number, line in enumerate(prose(page).splitlines(), start=1):
            for link in LINK.findall(CODE.sub("", line)):
                if re.match(r"\w+:", link):
                    continue
                target, _, anchor = link.partition("#")
                target = normpath(join(dirname(name), target)) if target else name
                if target not in paths:
                    yield f"{name}:{number}: the link {link} leads nowhere"
                elif anchor and anchor not in anchors(pages.get(target, "")):
                    yield f"{name}:{number}: {target} has no heading #{anchor}"
            if not line.startswith("|"):
                table_folder = None
            for path in named_paths(line, table_folder, top_folders):
                if not any(fnmatchcase(known, path.rstrip("/")) for known in paths):
                    yield f"{name}:{number}: there is no {path}"
            if header := FOLDER_HEADER.match(line):
                table_folder = header[1]


def main() -> int:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    files = {file for file in listed if (ROOT / file).is_file()}
    pages = {file: (ROOT / file).read_text(encoding="utf-8") for file in sorted(files) if file.endswith(".md")}
    found = list(faults(pages, files))
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
