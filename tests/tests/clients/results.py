"""Reads `spillway batch results` with pandas, in the ways that docs/sweeps.md gives. Its argument is the program."""

import io
import json
import subprocess
import sys

import pandas as pd

TEXTS = ["=1+1", "-x", "two\nlines\r\n", 'a,"b"', "007", "NA", "'quoted'", "'=kept", "歩く\x1b[2J", " "]
HUGE = 10**30 + 1


def spillway(*args: str, stdin: str = "") -> io.BytesIO:
    return io.BytesIO(subprocess.check_output([sys.argv[1], *args], input=stdin.encode()))


def main() -> None:
    rows = [{"id": text, "n": n, "huge": HUGE, "deep": {"a": [n, HUGE]}} for n, text in enumerate(TEXTS)]
    spillway("submit", "echo", "--batch", "b", "--each", "-", "--wait", stdin="\n".join(map(json.dumps, rows)))

    plain = pd.read_csv(spillway("batch", "results", "b"))
    assert list(plain["id"]) == [f"b-{n}" for n in range(len(TEXTS))]
    assert plain["output.n"].dtype == "int64" and list(plain["input.n"]) == list(range(len(TEXTS)))

    text = pd.read_csv(spillway("batch", "results", "b"), dtype=str, keep_default_na=False)
    assert list(text["output.id"]) == [f"'{it}" if it in ("=1+1", "-x", "'=kept") else it for it in TEXTS]
    assert set(text["input.huge"]) == {str(HUGE)}
    assert [json.loads(it) for it in text["output.deep"]] == [row["deep"] for row in rows]

    exact = pd.read_json(spillway("batch", "results", "b", "--json"), dtype=False)
    assert list(exact["input.id"]) == list(exact["output.id"]) == TEXTS
    assert set(exact["output.huge"]) == {str(HUGE)} and exact["output.deep"][1] == {"a": [1, str(HUGE)]}
    assert list(exact.columns) == list(plain.columns)


if __name__ == "__main__":
    main()
