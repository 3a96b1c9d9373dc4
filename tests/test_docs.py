"""Runs the manual. Each page goes from top to bottom, in a folder with pipelines/, examples/ and digits.zarr.

Words after a block's language change what happens to it:
    no-run      it needs data, a download or much time; its commands, options and imports are still checked
    file=NAME   it is saved under that name
"""

import ast
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
import typer.main
from markdown_it import MarkdownIt
from ruamel.yaml import YAML
from sklearn.datasets import load_digits

import fusion_engine as fe
from fusion_engine.cli import main
from fusion_engine.cli.app import app
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.settings.pipeline import ClusterPipeline
from tests.plugin_sites import ROOT, installed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A test must not install or download anything, nor start itself.
NEVER_RUN = re.compile(
    r"^\s*(\S*/)?(make|pip|git|sudo|apt|torchrun|ros2|python3? -m (pip|venv|benchmarks))\b", re.M
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    """Yield each block's language, its words and its text, which starts at its line in the page."""
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type == "fence" and token.info:
            language, *words = token.info.split()
            yield (
                language,
                dict(word.partition("=")[::2] for word in words),
                "\n" * (token.map[0] + 1) + token.content,
            )


def commands(text):
    return [
        words
        for line in text.replace("\\\n", " ").splitlines()
        if (words := shlex.split(line, comments=True))
    ]


def check_shell(text):
    """Check that each call names a command, options that it has, and shipped files that exist."""
    main(["--version"])
    root = typer.main.get_command(app)
    for words in commands(text):
        for word in words:
            if re.fullmatch(r"(pipelines|examples|benchmarks)/[\w/.]+", word):
                assert (ROOT / word).exists(), words
            if re.fullmatch(r"benchmarks\.\w+", word):
                assert (ROOT / f"{word.replace('.', '/')}.py").exists(), words
        for at in (at for at, word in enumerate(words[:-1]) if Path(word).name == "fusion-engine"):
            if words[0] in ("git", "cd") or words[at + 1] in ("&&", "--help"):
                continue
            command = root if words[at + 1].startswith("-") else root.commands[words[at + 1]]
            known = {"--help", *(name for parameter in command.params for name in parameter.opts)}
            assert {word.partition("=")[0] for word in words[at:] if word.startswith("--")} <= known, words


def run_shell(text):
    """Plain calls of the engine run in this process, which spares each the import of torch."""
    if all(
        words[0] == "fusion-engine" and not {"|", ">", "&&", "&"} & set(words) for words in commands(text)
    ):
        for words in commands(text):
            assert main(words[1:]) == 0, words
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(["bash", "-eo", "pipefail", "-c", text], check=True, env={**os.environ, "PATH": path})


def check_python(text, page):
    for node in ast.walk(ast.parse(text, page)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fusion_engine"):
            assert all(hasattr(import_module(node.module), alias.name) for alias in node.names), node.module
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "fe":
            assert hasattr(fe, node.attr), node.attr


def check_yaml(text):
    keys = YAML(typ="safe", pure=True).load(text)
    if isinstance(keys, dict) and keys.keys() & ClusterPipeline.model_fields.keys():
        Path("fragment.yaml").write_text(text, "utf-8")
        load_pipeline("fragment.yaml")


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """The names that a page's Python blocks share."""
    monkeypatch.chdir(tmp_path)
    for folder in ("pipelines", "examples"):
        shutil.copytree(ROOT / folder, folder)
    monkeypatch.setitem(sys.modules, "manual", ModuleType("manual"))
    with installed(tmp_path):
        yield vars(sys.modules["manual"])


@each_page
def test_the_page_works_as_written(page, notebook):
    if 'write_store("digits.zarr"' not in page.read_text("utf-8"):
        rows, labels = (part[:300] for part in load_digits(return_X_y=True))
        views = {"top": rows[:, :24], "middle": rows[:, 24:40], "bottom": rows[:, 40:]}
        fe.write_store("digits.zarr", views, labels=labels)
    for language, words, text in blocks(page):
        assert words.keys() <= {"no-run", "file"}
        if "file" in words:
            Path(words["file"]).write_text(text, "utf-8")
        if language in ("sh", "bash"):
            check_shell(text)
            if not (words or NEVER_RUN.search(text)):
                run_shell(text)
        elif language == "python":
            check_python(text, page)
            if not words:
                exec(compile(text, page, "exec"), notebook)
        elif language == "yaml" and "no-run" not in words:
            check_yaml(text)


def anchors(page):
    """The headings, as GitHub spells them in a link."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_pages_links_lead_somewhere(page):
    inline = [
        part
        for token in MarkdownIt("js-default").parse(page.read_text("utf-8"))
        for part in token.children or ()
    ]
    links = [part.attrs.get("href") or part.attrs.get("src") for part in inline if part.attrs]
    for file, _, anchor in (link.partition("#") for link in links if ":" not in link):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize(
    "wrong", ["fusion-engine trian p.yaml", "fusion-engine run p.yaml --dta x", "cat pipelines/no.yaml"]
)
def test_a_wrong_command_is_noticed_without_running_it(wrong):
    with pytest.raises((AssertionError, KeyError)):
        check_shell(wrong)


def test_the_reference_is_up_to_date():
    script = runpy.run_path(ROOT / "docs/write_reference.py")
    same = script["PAGE"].read_text("utf-8") == script["reference"]()
    assert same, "docs/reference.md is stale. Run: make reference"
