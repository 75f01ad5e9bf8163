"""Fails if sibling modules of a crate import each other, directly or by way of other siblings.

A module stands for all that lies inside it. Imports between a module and its own descendants do not count, and nor
does test code. A name that a parent re-exports counts as an import of the module that defines it.

Usage: imports.py [CRATE_FOLDER...]
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The names from a crate's root to a module or an item.
Names = tuple[str, ...]

COMMENTS_AND_LITERALS = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \b[bc]?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
TOKEN = re.compile(r"\w+|::|\S")
TEST_ONLY = TOKEN.findall("#[cfg(test)]")


@dataclass
class Module:
    """What one module's own code declares and mentions. Paths are as written."""

    file: Path
    children: set[str] = field(default_factory=set)
    imported: dict[str, Names] = field(default_factory=dict)
    paths: list[Names] = field(default_factory=list)


def end_of_item(tokens: list[str], start: int) -> int:
    """The index after the `;` or the closing brace of the item that begins at `start`."""
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index] in "([{") - (tokens[index] in ")]}")
        if depth == 0 and tokens[index] in ";}":
            return index + 1
    return len(tokens)


def use_tree(tokens: list[str]) -> Iterator[tuple[str, Names]]:
    """Each name that a `use` declaration binds, with its path."""
    prefixes: list[Names] = [()]
    path: Names = ()
    alias = None
    for previous, token in pairwise(["use", *tokens]):
        if token == "{":
            prefixes.append(path)
        elif token in ",};":
            if path != prefixes[-1] or previous == "self":
                yield alias or path[-1], path
            if token == "}":
                prefixes.pop()
            path, alias = prefixes[-1], None
        elif previous == "as":
            alias = token
        elif token not in ("::", "as", "$") and not (token == "self" and path):
            path += (token,)


class Crate:
    """The modules that can be reached from a crate's root file."""

    def __init__(self, root: Path) -> None:
        self.folder = root.parent
        self.modules: dict[Names, Module] = {}
        self.read_file((), root)

    def read_file(self, name: Names, file: Path) -> None:
        code = COMMENTS_AND_LITERALS.sub(" ", file.read_text(encoding="utf-8"))
        self.read(name, file, TOKEN.findall(code))

    def read(self, name: Names, file: Path, tokens: list[str]) -> None:
        module = self.modules[name] = Module(file)
        at = 0
        while at < len(tokens):
            end = at + 1
            if tokens[at : at + len(TEST_ONLY)] == TEST_ONLY:
                end = end_of_item(tokens, at)
            elif tokens[at : at + 2] == ["(", "in"]:  # A visibility is no import.
                end = tokens.index(")", at)
            elif tokens[at] == "mod" and tokens[at + 1] != "$":
                end, child = end_of_item(tokens, at), (*name, tokens[at + 1])
                module.children.add(child[-1])
                if tokens[at + 2] == "{":
                    self.read(child, file, tokens[at + 3 : end - 1])
                else:
                    base = self.folder.joinpath(*child)
                    self.read_file(
                        child,
                        base / "mod.rs" if (base / "mod.rs").exists() else base.with_suffix(".rs"),
                    )
            elif tokens[at] == "use" and tokens[at + 1] != "<":
                end = tokens.index(";", at) + 1
                for bound, path in use_tree(tokens[at + 1 : end]):
                    module.imported[bound] = path
                    module.paths.append(path)
            elif tokens[at].isidentifier():
                while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
                    end += 2
                if end > at + 1:
                    module.paths.append(tuple(tokens[at:end:2]))
            at = end

    def definer(self, here: Names, path: Names) -> Names | None:
        """The module that defines what `path` names in the module `here`, or None for another crate's."""
        for index, name in enumerate(path):
            module = self.modules[here]
            origin = module.imported.get(name, (name,))
            if name in ("crate", "super", "self"):
                here = {"crate": (), "super": here[:-1], "self": here}[name]
            elif name in module.children:
                here += (name,)
            elif origin[0] != name:
                return self.definer(here, origin + path[index + 1 :])
            else:
                return here if index else None
        return here

    def cycles(self) -> Iterator[str]:
        """Describes cycles until none is left, each with one of the imports at each link."""
        links: dict[Names, dict[Names, str]] = {}
        for here, module in self.modules.items():
            for path in module.paths:
                there = self.definer(here, path) or ()
                apart = next(
                    (
                        depth
                        for depth, (a, b) in enumerate(zip(here, there, strict=False), 1)
                        if a != b
                    ),
                    None,
                )
                if apart:
                    example = f"{module.file.relative_to(self.folder)} uses {'::'.join(path)}"
                    links.setdefault(here[:apart], {}).setdefault(there[:apart], example)
        while True:
            try:
                TopologicalSorter(links).prepare()
                return
            except CycleError as error:
                ring: list[Names] = error.args[1][::-1]
                examples = [links[user].pop(used) for user, used in pairwise(ring)]
                yield "\n    ".join([" -> ".join("::".join(name) for name in ring), *examples])


def main() -> None:
    folders = [Path(folder) for folder in sys.argv[1:]] or sorted((ROOT / "crates").iterdir())
    roots = [
        root
        for folder in folders
        for name in ("lib", "main")
        if (root := folder / f"src/{name}.rs").exists()
    ]
    found = [f"{root.parents[1].name}: {cycle}" for root in roots for cycle in Crate(root).cycles()]
    if found:
        sys.exit("\n".join(["Imports run in a circle.", *found]))
    print(f"Imports run one way in {len(roots)} crates.")


if __name__ == "__main__":
    main()
