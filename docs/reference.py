"""Rewrite commands.md and api.md, from their marks on, to match the code: `make reference`."""

import inspect
import textwrap
from importlib import import_module
from pathlib import Path

from typer.main import get_command

from wingspan.cli.commands import app

MARK = "<!-- `make reference` writes the rest of this page. -->"
MODULES = ["", ".linear", ".trees", ".dense", ".nets", ".streaming", ".report", ".serve"]
INTERNAL = {"Contract", "Evidence", "Probe", "fit_command", "render"}


def option(parameter):
    is_option = parameter.param_type_name == "option"
    names = ", ".join([*parameter.opts, *parameter.secondary_opts]) if is_option else ""
    value = parameter.metavar or parameter.name.upper()
    value = "" if getattr(parameter, "is_flag", False) else value
    default = parameter.default
    is_shown = default and isinstance(default, str | int | float) and not isinstance(default, bool)
    meaning = (parameter.help or "") + (f" The default is `{default}`." if is_shown else "")
    cells = [f"`{f'{names} {value}'.strip()}`", " ".join(meaning.split())]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def commands():
    for name, command in get_command(app).commands.items():
        yield f"## {name}"
        yield inspect.cleandoc(command.help)
        rows = (option(each) for each in command.params if not each.hidden)
        yield "\n".join(["| Argument or option | Meaning |", "|---|---|", *rows])


def call(name, thing):
    parameters = inspect.signature(thing).parameters.values()
    kept = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(kept)}", 96, subsequent_indent="    ")


def members(thing, seen):
    """Describe each method where it first appears, and only name it after that."""
    inherited = []
    for key, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        is_ours = (getattr(function, "__module__", None) or "").startswith("wingspan")
        if not (is_ours and inspect.isroutine(function)) or key.startswith(("_", "set_")):
            continue
        if function in seen:
            inherited.append(f".{key}")
            continue
        seen[function] = key
        head = call(key, function) if function is member else key
        yield f".{head}\n" + textwrap.indent(inspect.cleandoc(function.__doc__ or ""), "    ")
    if inherited:
        yield textwrap.fill(f"As above: {', '.join(inherited)}", 96)


def api():
    seen = {}
    for module in (import_module(f"wingspan{name}") for name in MODULES):
        yield f"## {module.__name__}"
        for name in (each for each in module.__all__ if each not in INTERNAL):
            thing = getattr(module, name)
            is_error = inspect.isclass(thing) and issubclass(thing, Exception)
            text = inspect.getdoc(thing) or ""
            text = text if seen.setdefault(text, name) == name else f"See {seen[text]}."
            parts = [name if is_error else call(name, thing), text, *members(thing, seen)]
            yield f"### {name}"
            yield "```text\n" + "\n\n".join(part.rstrip() for part in parts) + "\n```"


def pages():
    """Yield each page's path, and the text that it should have."""
    for generate in (commands, api):
        path = Path(__file__).with_name(f"{generate.__name__}.md")
        opening = path.read_text("utf-8").partition(MARK)[0]
        yield path, opening + "\n\n".join([MARK, *generate()]) + "\n"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, "utf-8")
