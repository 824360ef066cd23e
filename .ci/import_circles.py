"""Fails if the modules of a crate import each other in a circle, or reach up into a layer that they must not know.

A folder counts as one module among its siblings, and its own file as one among its children. A name counts where it is
defined, however it is re-exported. What is under `#[cfg(test)]` is left out.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# For a crate's root, each of its modules and those that it may import.
LAYERS = {
    "shared/engine/src/lib.rs": {
        "basics": "",
        "config": "basics message",
        "message": "basics config",
        "model": "basics config message",
        "agent": "basics config message model",
        "allocator": "basics config message model",
        "table": "basics config message model",
        "transition": "basics config message model table",
        "plan": "basics config message model agent table transition",
        "explain": "basics config message model agent table transition plan",
    },
    "shared/agent/src/lib.rs": {
        "base": "",
        "process": "base",
        "log": "base",
        "cluster": "base",
        "machine": "base process",
        "files": "base log",
        "run": "base process log machine files",
        "host": "base cluster process log machine files run",
    },
}

PROSE = re.compile(r"""//[^\n]*|/\*.*?\*/|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
TEST_OR_MODULE = re.compile(r"#\[cfg\(test\)\]|\bmod (\w+)\s*")
USE = re.compile(r"(\bpub(?:\([^)]*\))? )?\buse ([^;]+);")
PATH = re.compile(r"(?<![\w.])(?<!::)\w+(?:::\w+)*|(?<=\.\.)\w+(?:::\w+)+")

Name = tuple[str, ...]


@dataclass
class Module:
    file: Path
    imports: dict[str, Name] = field(default_factory=dict)
    mentions: list[Name] = field(default_factory=list)


def end_of_item(code: str, start: int) -> int:
    depth = 0
    for at in range(start, len(code)):
        depth += (code[at] in "([{") - (code[at] in ")]}")
        if depth < 0 or (depth == 0 and code[at] in ";}"):
            return at + 1
    return len(code)


def leaves(tree: str) -> Iterator[tuple[str, Name]]:
    """Each name that a `use` brings in, with its whole path."""
    prefixes: list[Name] = [()]
    for path, alias, mark in re.findall(r"([\w:*]*)(?: as (\w+))?\s*([{},;])", tree + ";"):
        name = prefixes[-1] + tuple(part for part in path.split("::") if part and part != "self")
        if mark == "{":
            prefixes.append(name)
        elif path:
            yield alias or name[-1], name
        if mark == "}":
            prefixes.pop()


def read(file: Path, folder: Path, name: Name = (), code: str | None = None) -> dict[Name, Module]:
    """A module and all below it. `folder` holds the files of its children."""
    code = PROSE.sub(" ", file.read_text()) if code is None else code
    module = Module(file)
    modules = {name: module}
    while item := TEST_OR_MODULE.search(code):
        end = end_of_item(code, item.end())
        if (child := item[1]) and code[item.end()] == "{":
            modules |= read(file, folder / child, (*name, child), code[item.end() : end])
        elif child:
            flat = folder / f"{child}.rs"
            modules |= read(flat if flat.exists() else folder / child / "mod.rs", folder / child, (*name, child))
        code = code[: item.start()] + code[end:]
    for is_public, tree in USE.findall(code):
        for alias, path in leaves(tree):
            module.imports[alias] = path
            # A parent's re-export counts only if the parent's own code names it too.
            if not is_public or len(modules) == 1:
                module.mentions.append(path)
    paths = (tuple(path.split("::")) for path in PATH.findall(USE.sub("", code)))
    module.mentions += [path for path in paths if len(path) > 1 or path[0] in module.imports]
    return modules


def home(modules: dict[Name, Module], at: Name, path: Name) -> Name | None:
    """The module that defines `path`, or None if it is another crate's or only a prefix for other paths."""
    for index, part in enumerate(path):
        imported = modules[at].imports.get(part)
        if part in ("crate", "super", "self"):
            at = {"crate": (), "super": at[:-1], "self": at}[part]
        elif (*at, part) in modules and (index + 1 < len(path) or not imported):
            at = (*at, part)
        elif imported and part != "*" and (imported[0] != part or (*at, part) in modules):
            return home(modules, at, imported + path[index + 1 :])
        else:
            return at if index else None
    return None


def faults(root: Path, layers: dict[str, str]) -> Iterator[str]:
    modules = read(root, root.parent)
    # For each parent: who imports whom among it and its children, with one example.
    graphs: dict[Name, dict[Name, dict[Name, str]]] = defaultdict(lambda: defaultdict(dict))
    for source, module in modules.items():
        for path in module.mentions:
            target = home(modules, source, path)
            if target is not None and target != source:
                depth = next(at for at in range(len(source) + 1) if source[: at + 1] != target[: at + 1])
                example = f"{os.path.relpath(module.file, ROOT)} uses {'::'.join(path)}"
                graphs[source[:depth]][source[: depth + 1]].setdefault(target[: depth + 1], example)

    for layer in (name[0] for name in modules if len(name) == 1 and layers):
        if layer not in layers:
            yield f"{layer} has no place among the layers; give it one in {Path(__file__).name}"
            continue
        for target, example in graphs[()][(layer,)].items():
            if "".join(target) not in layers[layer].split():
                yield f"{layer} must not know {''.join(target) or 'the root'}\n    {example}"

    for graph in graphs.values():
        while True:
            try:
                TopologicalSorter(graph).prepare()
                break
            except CycleError as error:
                circle: list[Name] = error.args[1][::-1]
            names = " -> ".join("::".join(name) or "the root" for name in circle)
            examples = [graph[one].pop(other) for one, other in zip(circle, circle[1:], strict=False)]
            yield "\n    ".join([f"import circle: {names}", *examples])


def main() -> int:
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT)
    roots = {target["src_path"] for package in json.loads(metadata)["packages"] for target in package["targets"]}
    names = sorted({str(Path(root).relative_to(ROOT)) for root in roots} | set(LAYERS))
    found = [f"{name}: {fault}" for name in names for fault in faults(ROOT / name, LAYERS.get(name, {}))]
    print("\n".join(found) or f"no import circle in {len(names)} crates")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
