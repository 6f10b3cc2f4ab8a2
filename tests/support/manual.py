"""The README and the pages of docs/, parsed, so that tests can run what they say."""

from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


class Block(NamedTuple):
    language: str
    text: str
    heading: str
    lead_in: str  # the paragraph before it


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def code_blocks(page):
    heading = lead_in = previous = ""
    for token in tokens(page):
        if token.type == "fence":
            yield Block(token.info, token.content, heading, lead_in)
        elif token.type == "inline":
            lead_in = token.content
            if previous == "heading_open":
                heading = token.content
        previous = token.type
