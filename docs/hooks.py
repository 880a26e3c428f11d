"""MkDocs hooks that fill three pages: from the README, the command and the public classes."""

import inspect
from importlib import import_module
from pathlib import Path

from typer.main import get_command

from wingspan.cli.commands import app

MODULES = ["", ".linear", ".trees", ".dense", ".nets", ".streaming", ".report", ".serve"]
INTERNAL = {"Contract", "Evidence", "Probe", "fit_command", "render"}


def readme():
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    return text.replace("](docs/", "](")


def commands():
    parts = []
    for name, command in get_command(app).commands.items():
        context = command.context_class(command, info_name=f"wingspan {name}", terminal_width=88)
        parts.append(f"## {name}\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(parts)


def call(name, thing):
    signature = inspect.signature(thing)
    kept = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{inspect.Signature(kept)}"


def entry(name, thing):
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    lines = [name if is_error else call(name, thing), "", inspect.getdoc(thing) or ""]
    for key, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
        function = member.fget if isinstance(member, property) else member
        is_ours = (getattr(function, "__module__", None) or "").startswith("wingspan")
        if is_ours and inspect.isroutine(function) and not key.startswith(("_", "set_")):
            head = key if isinstance(member, property) else call(key, function)
            lines += [
                "",
                f".{head}",
                *(f"    {x}" for x in inspect.cleandoc(function.__doc__ or "").splitlines()),
            ]
    return f"### {name}\n\n```text\n" + "\n".join(lines) + "\n```"


def api():
    parts = []
    for module in (import_module(f"wingspan{name}") for name in MODULES):
        parts.append(f"## {module.__name__}")
        parts += [entry(n, getattr(module, n)) for n in module.__all__ if n not in INTERNAL]
    return "\n\n".join(parts)


def on_page_markdown(markdown, page, **_):
    if page.file.name == "index":
        return readme()
    generate = {"commands": commands, "api": api}.get(page.file.name)
    return f"{markdown}\n\n{generate()}" if generate else markdown
