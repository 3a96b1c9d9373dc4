from html.parser import HTMLParser

import pytest

from fusion_engine.evaluation.report import write_report


class Parsed(HTMLParser):
    """A page's tags with their attributes, and its texts by the tag that holds them."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.texts = html, [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if text.strip() and self.tags:
            self.texts.append((self.tags[-1][0], text.strip()))

    def within(self, tag):
        return [text for holder, text in self.texts if holder == tag]


@pytest.fixture
def parse():
    return Parsed


@pytest.fixture
def page(tmp_path):
    def write(run):
        write_report(tmp_path / "report.html", **run)
        return Parsed((tmp_path / "report.html").read_text("utf-8"))

    return write
