"""Write the API reference from the docstrings: `python docs/make_api.py [FOLDER]`."""

import inspect
import re
import sys
from functools import cached_property
from pathlib import Path

import divergia as dv

INTRODUCTION = """# API reference

Written from the docstrings by `python docs/make_api.py`.

| Module | Names |
|---|---|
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
    # A module or function as a default value would print its path or address.
    return re.sub(r"<(?:module|function) '?(\w+)[^>]*>", r"\1", str(inspect.Signature(parameters)))


def quoted(thing):
    """Formulas such as p**a q**b would turn bold outside a fence."""
    return f"```text\n{inspect.getdoc(thing)}\n```\n"


def members(kind, listed):
    """Return the documented members of a class, with those of its bases that have no entry."""
    found = {}
    for base in kind.__mro__:
        if not base.__module__.startswith("divergia") or (base is not kind and base in listed):
            continue
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            is_attribute = isinstance(member, property | cached_property)
            if (is_attribute or inspect.isfunction(member)) and member.__doc__ and name[0] != "_":
                call = "" if is_attribute else signature(getattr(kind, name))
                found.setdefault(name, (call, member))
    return found


def entry(name, thing, listed):
    parts = [f"## {name}\n", f"`{name}{signature(thing)}`\n", quoted(thing)]
    if inspect.isclass(thing):
        if bases := [f"`{base.__name__}`" for base in thing.__mro__[1:] if base in listed]:
            parts.append(f"It also has the members of {', '.join(bases)}.\n")
        for attribute, (call, member) in members(thing, listed).items():
            parts += [f"`{name}.{attribute}{call}`\n", quoted(member)]
    return "\n".join(parts)


def exported(module):
    own = (n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__)
    return getattr(module, "__all__", None) or [name for name in own if name[0] != "_"]


def public_names():
    """Return each module's callables. One that `divergia` itself exports is listed there alone."""
    sections, pending = {}, [(dv, [*dv.__all__, "torch"])]
    for module, names in pending:
        things = {name: getattr(module, name) for name in sorted(names)}
        pending += [(x, exported(x)) for x in things.values() if inspect.ismodule(x)]
        top = sections.get("divergia", {})
        own = {name: x for name, x in things.items() if callable(x) and top.get(name) is not x}
        if own:
            sections[module.__name__] = own
    return sections


def write(folder):
    sections = public_names()
    listed = [thing for things in sections.values() for thing in things.values()]
    folder.mkdir(exist_ok=True)
    index = INTRODUCTION
    for module, things in sections.items():
        page = f"{module.rpartition('.')[2]}.md"
        entries = (entry(name, thing, listed) for name, thing in things.items())
        (folder / page).write_text("\n".join([f"# `{module}`\n", *entries]), encoding="utf-8")
        index += f"| [`{module}`]({page}) | {', '.join(f'`{name}`' for name in things)} |\n"
    (folder / "README.md").write_text(index, encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("api"))
