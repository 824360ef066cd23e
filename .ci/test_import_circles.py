"""The check of imports, on crates of a few lines."""

from pathlib import Path

import pytest
from import_circles import faults

TWO = {"lib.rs": "mod a; mod b;", "a.rs": "use crate::b::B; pub struct A;"}
A_AND_B = [{"a", "b"}]
# A crate's files, and the modules of each circle in it.
CASES: dict[str, tuple[dict[str, str], list[set[str]]]] = {
    "one way": (TWO | {"b.rs": "pub struct B;"}, []),
    "nested braces": (TWO | {"b.rs": "use crate::{a::{self, A as Other}};"}, A_AND_B),
    "a path in code": (TWO | {"b.rs": "fn f() { super::a::g() }"}, A_AND_B),
    "a glob": (TWO | {"b.rs": "use crate::a::*;"}, A_AND_B),
    "through a re-export": (TWO | {"lib.rs": "mod a; mod b; pub use a::A;", "b.rs": "use crate::A;"}, A_AND_B),
    "between folders": (TWO | {"b/mod.rs": "mod inner;", "b/inner.rs": "use crate::a::A;"}, A_AND_B),
    "an inline module": (TWO | {"b.rs": "mod inner { use super::super::a::A; }"}, A_AND_B),
    "in prose": (TWO | {"b.rs": '// crate::a::A\nconst S: &str = r#"a "crate::a::A" "#;'}, []),
    "in tests": (TWO | {"b.rs": "#[cfg(test)] mod tests { fn f() { '}'; } use crate::a::A; }"}, []),
    "after tests": (TWO | {"b.rs": "#[cfg(test)] mod tests; use crate::a::A;"}, A_AND_B),
    "a parent that re-exports": ({"lib.rs": "mod a; pub use a::A; struct P;", "a.rs": "use crate::P;"}, []),
    "a parent that uses": (
        {"lib.rs": "mod a; pub use a::A; struct P(A);", "a.rs": "use crate::P;"},
        [{"the root", "a"}],
    ),
    "three, deep down": (
        {"lib.rs": "mod m { mod a { use super::b::B; } mod b { use super::c::C; } mod c { use super::a::A; } }"},
        [{"m::a", "m::b", "m::c"}],
    ),
}


def check(folder: Path, files: dict[str, str], layers: dict[str, str]) -> list[str]:
    for name, code in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(code)
    return [fault.splitlines()[0] for fault in faults(folder / "lib.rs", layers)]


@pytest.mark.parametrize("case", CASES)
def test_each_circle_is_named(tmp_path: Path, case: str) -> None:
    files, circles = CASES[case]
    assert [set(fault.removeprefix("import circle: ").split(" -> ")) for fault in check(tmp_path, files, {})] == circles


def test_a_layer_knows_only_those_listed_for_it(tmp_path: Path) -> None:
    files = TWO | {"b.rs": ""}
    assert check(tmp_path, files, {"a": "b", "b": ""}) == []
    assert check(tmp_path, files, {"a": "", "b": "a"}) == ["a must not know b"]
    [unplaced] = check(tmp_path, files, {"a": "b"})
    assert unplaced.startswith("b has no place among the layers")
