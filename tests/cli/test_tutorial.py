import re
import shlex
from pathlib import Path

from fusion_engine.cli import main
from fusion_engine.pipeline.loading import load_pipeline

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def test_the_tutorial_works_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in blocks("tutorial.md"):
        if language == "python":
            exec(text, names)
        elif language == "yaml":
            Path("digits.yaml").write_text(text)
        elif language == "sh":
            assert main(shlex.split(text)[1:]) == 0
    assert [names["result"].status[view][0] for view in ("top", "middle")] == ["missing", "unfamiliar"]


def test_the_manuals_pipelines_are_valid(tmp_path):
    texts = [text for language, text in blocks("pipelines.md") if language == "yaml"]
    (tmp_path / "manual.yaml").write_text("".join(texts))
    pipeline = load_pipeline(tmp_path / "manual.yaml")
    assert (pipeline.divergence.gamma, len(pipeline.evaluate.corruptions)) == (0.5, 3)
