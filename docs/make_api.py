"""Write api.md from the docstrings: `python docs/make_api.py [OUTPUT]`."""

import inspect
import re
import sys
from pathlib import Path

import divergia as dv

INTRODUCTION = """# API reference

Written from the docstrings by `python docs/make_api.py`. `help(name)` gives the whole docstring.
"""


def signature(thing):
    try:
        found = inspect.signature(thing)
    except (TypeError, ValueError):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in found.parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    # A module as a default value would print the path that it was loaded from.
    return re.sub(r"<module '(\w+)'[^>]*>", r"\1", str(inspect.Signature(parameters)))


def summary(thing):
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def entry(name, thing):
    lines = [f"- `{name}{signature(thing)}`: {summary(thing)}"]
    for method, function in vars(thing).items() if inspect.isclass(thing) else ():
        if inspect.isfunction(function) and function.__doc__ and not method.startswith("_"):
            lines.append(f"  - `.{method}{signature(function)}`: {summary(function)}")
    return "\n".join(lines)


def reference():
    members = {name: getattr(dv, name) for name in sorted([*dv.__all__, "torch"])}
    top = {name: thing for name, thing in members.items() if not inspect.ismodule(thing)}
    sections = {"divergia": top}
    for module in filter(inspect.ismodule, members.values()):
        names = [name for name in module.__all__ if top.get(name) is not getattr(module, name)]
        sections[module.__name__] = {name: getattr(module, name) for name in names}
    text = INTRODUCTION
    for title, things in sections.items():
        entries = [entry(name, thing) for name, thing in things.items() if callable(thing)]
        text += f"\n## `{title}`\n\n" + "\n".join(entries) + "\n" if entries else ""
    return text


if __name__ == "__main__":
    output = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("api.md")
    output.write_text(reference(), encoding="utf-8")
