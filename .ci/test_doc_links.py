import pytest
from doc_links import faults

OTHER = "# `[pools.NAME]`\n## Wait, cancel\n## Wait, cancel\n```sh\n# A comment\n```\n"


def faults_of(page: str) -> list[str]:
    pages = {"docs/page.md": page, "docs/other.md": OTHER}
    return list(faults(pages, {*pages, "src/plan/mod.rs"}))


@pytest.mark.parametrize(
    "page",
    [
        "[a](other.md) [`b`](../src/plan) [c](https://example.com/gone#x)",
        "# Own\n[a](#own) [b](other.md#poolsname) [c](other.md#wait-cancel-1)",
        "`src/plan/` `src/*/mod.rs` `aws/ebs` `src/gone.rs --flag` `[a](gone.md)`",
        "```\n[a](gone.md) `src/gone.rs`\n```",
        "| in `src/` | |\n|---|---|\n| `plan/` | `gone/` |\n\n| `gone/` | |",
    ],
)
def test_a_sound_page_passes(page: str) -> None:
    assert faults_of(page) == []


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        ("```\n```\n![a](gone.png)", "3: the link gone.png leads nowhere"),
        ("[`a`](src/plan)", "1: the link src/plan leads nowhere"),
        ("[a](#own)", "1: docs/page.md has no heading #own"),
        ("[a](other.md#a-comment)", "1: docs/other.md has no heading #a-comment"),
        ("[a](other.md#wait-cancel-2)", "1: docs/other.md has no heading #wait-cancel-2"),
        ("`src/plan.rs`", "1: there is no src/plan.rs"),
        ("| in `src/` | |\n|---|---|\n| `plan/`, `gone/` | |", "3: there is no src/gone/"),
    ],
)
def test_a_mistake_is_found_on_its_line(page: str, fault: str) -> None:
    assert faults_of(page) == [f"docs/page.md:{fault}"]
