"""python -m docs.write_api: write api.md from the docstrings."""

import inspect
import re
import textwrap
from pathlib import Path

import speechprobe

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """# API reference

`python -m docs.write_api` writes this page from the docstrings. [Using speechprobe from Python](python.md) is the place to
start. The examples assume a manifest `ratings.csv` with the columns `path`, `speaker`, `mos` and `register`."""


def public():
    """Every public function and class, by name."""
    found = {name: getattr(speechprobe, name) for name in speechprobe.__all__}
    for prefix, module in [(name, value) for name, value in found.items() if inspect.ismodule(value)]:
        found |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    return {name: value for name, value in sorted(found.items(), key=lambda item: item[0].lower()) if callable(value)}


def _call(name, value):
    """Its signature without the annotations, which the list of parameters gives in words."""
    parameters = [one.replace(annotation=one.empty) for one in inspect.signature(value).parameters.values()]
    return textwrap.fill(f"speechprobe.{name}{inspect.Signature(parameters)}", 110, subsequent_indent="    ")


def _entries(section):
    """A list, from NumPy's form: a line for each name, with its indented description."""
    items = []
    for head, description in re.findall(r"^(\S.*)((?:\n +.*)*)", section, re.M):
        name, _, kind = head.partition(" : ")
        items.append(f"- `{name}`" + (f" ({kind})" if kind else "") + (":" + description if description else ""))
    return "\n".join(items)


def _described(name, value):
    summary, *rest = re.split(r"^(\w+)\n-+\n", inspect.getdoc(value).replace("``", "`"), flags=re.M)
    sections = dict(zip(rest[::2], map(str.strip, rest[1::2]), strict=True))
    parts = [f"## {name}", *([f"```text\n{_call(name, value)}\n```"] if sections else []), summary.strip()]
    if "Examples" in sections:
        parts.append(f"```pycon\n{sections.pop('Examples')}\n```")
    return "\n\n".join([*parts, *(f"{title}:\n\n{_entries(text)}" for title, text in sections.items())])


def page():
    names = public()
    index = textwrap.fill(", ".join(f"[{name}](#{name.lower().replace('.', '')})" for name in names), 128)
    return "\n\n".join([_INTRODUCTION, index, *(_described(*item) for item in names.items())]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
