"""Writes reference/python.md from the docstrings of the public API.

python docs/generate_reference.py
"""

import ast
import inspect
import re
from functools import cached_property
from pathlib import Path

import annotator

OUTPUT_PATH = Path(__file__).parent / "reference" / "python.md"
RECORD_NAMES = ("Video", "Track", "Shape", "Job", "Stroke", "Category", "AttributeSpec")
INTRODUCTION = """\
<!-- Generated from the docstrings by docs/generate_reference.py. -->
# Python

```python
from annotator import Project

with Project.open("labels") as project:  # creates it if new
    video = project.add_video("clip.mp4")
    track = project.add_track(video, frame=0, category="dog", click=(400, 300))
    project.propagate(track)
    project.correct(track, frame=40, box=(310, 220, 520, 400))
    shape = project.shapes(track)[40]
    print(shape.box, shape.mask.sum(), shape.confidence)
    project.export("coco", "out")
```"""


def format_docstring(docstring: str) -> str:
    """Convert a Google-style docstring to Markdown, with each section's entries as list items."""
    blocks = []
    for block in docstring.split("\n\n"):
        title, _, body = block.partition(":\n")
        entries = [" ".join(entry.split()) for entry in re.split(r"\n(?=    \S)", body)]
        if title in ("Args", "Attributes"):
            blocks += [re.sub(r"^(\w+):", r"- `\1`:", entry) for entry in entries]
        elif title in ("Returns", "Raises"):
            blocks.append(f"- *{title}* {' '.join(entries)}")
        else:
            blocks.append(block)
    return re.sub(r"^(- .*)\n\n(?=- )", r"\1\n", "\n\n".join(blocks), flags=re.MULTILINE)


def format_method(method: ast.FunctionDef) -> str:
    """Return a method's heading, signature and docstring."""
    parameters = re.sub(r"^(self|cls)(, )?", "", ast.unparse(method.args))
    signature = f"{method.name}({parameters}) -> {ast.unparse(method.returns)}"
    docstring = format_docstring(ast.get_docstring(method))
    return f"### {method.name}\n\n`{signature}`\n\n{docstring}"


def format_record(name: str) -> str:
    """Return a record's heading, its fields and the summaries of its properties and methods."""
    record_type = getattr(annotator, name)
    members = [
        f"- `{member_name}`: {inspect.getdoc(member).splitlines()[0]}"
        for member_name, member in vars(record_type).items()
        if not member_name.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, property | cached_property))
    ]
    return "\n".join([f"### {name}\n", format_docstring(inspect.getdoc(record_type)), *members])


def generate_reference() -> str:
    """Return the whole page."""
    (project_class,) = ast.parse(inspect.getsource(annotator.Project)).body
    methods = [
        node
        for node in project_class.body
        if isinstance(node, ast.FunctionDef)
        and inspect.isroutine(getattr(annotator.Project, node.name))
        and not node.name.startswith("_")
    ]
    sections = [INTRODUCTION, "## Project", format_docstring(inspect.getdoc(annotator.Project))]
    sections += [*map(format_method, methods), "## Records", *map(format_record, RECORD_NAMES)]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference(), encoding="utf-8")
