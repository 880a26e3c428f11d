"""The MkDocs hook that makes the README the manual's first page."""

from pathlib import Path


def on_page_markdown(markdown, page, **_):
    if page.file.name != "index":
        return markdown
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    return text.replace("](docs/", "](")
