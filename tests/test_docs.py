"""The docs' examples run, and their lists are complete."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

import uqstudy
from uqstudy.core.methods import METHODS
from uqstudy.core.outputs import OUTPUTS
from uqstudy.report.numbers import LABELS
from uqstudy.study.settings import Settings, read_settings
from uqstudy.study.vetting import vet

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(language):
    return [
        pytest.param(code, id=page.name)
        for page, text in PAGES.items()
        for code in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


def keys_of(block):
    for key, field in block.model_fields.items():
        yield key
        if isinstance(field.default, BaseModel):
            yield from keys_of(type(field.default))


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_examples_are_valid(text, tmp_path):
    (tmp_path / "params.yaml").write_text(text, "utf-8")
    vet(read_settings(tmp_path / "params.yaml"))


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings", [key for block in (Settings, *METHODS.values()) for key in keys_of(block)]),
        ("methods", [*METHODS, *OUTPUTS]),
        ("metrics", LABELS),
        ("python", uqstudy.__all__),
    ],
)
def test_every_public_name_is_documented(page, names):
    text = PAGES[ROOT / f"docs/{page}.md"]
    assert [name for name in names if not re.search(rf"[`.]{name}[`.]", text)] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            linked = (page.parent / target).resolve() if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", PAGES[linked])
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
