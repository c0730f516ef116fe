"""What models are told. Each prompt is a Markdown file in this folder."""

from pathlib import Path


def prompt(name: str) -> str:
    return Path(__file__).with_name(f"{name}.md").read_text("utf-8").strip()
