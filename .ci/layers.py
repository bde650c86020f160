"""Fails if a folder imports one that is not below it. ARCHITECTURE.md explains the layers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top down. Folders that share a layer may not import each other.
LAYERS = {
    "src": ["testing", "app", "server", "extension", "runtime", "catalog election", "store", "config"],
    "src/server": ["console supervisor", "templates", "cli http notifiers"],
    "workers": ["logs jobs heal"],
    "workers/logs": [
        "console cli alerts",
        "tasks",
        "pipeline network",
        "files stream search",
        "frame",
        "parse",
        "log_type",
        "event backend fuzz",
    ],
}


def expand(tree: str) -> Iterator[str]:
    """`a::{b, c::{d, e}}` gives `a::b`, `a::c::d` and `a::c::e`."""
    prefixes, path = [""], ""
    for token in re.findall(r"[\w:*]+|[{},]", tree) + [","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token not in ",}":
            path = path or token
            continue
        elif path:
            yield prefixes[-1] + path
        if token == "}":
            prefixes.pop()
        path = ""


def module_of(file: Path) -> list[str]:
    return [part for part in file.with_suffix("").parts if part not in ("src", "mod")]


def imports(file: Path) -> Iterator[list[str]]:
    """Each path that starts with `crate` or `super`, from the crate's root."""
    source = re.sub(r"(?m)^\s*//.*", "", file.read_text())
    code, *inline_tests = re.split(r"(?m)^mod tests \{", source)
    for text, module in [(code, module_of(file))] + [(text, module_of(file) + ["tests"]) for text in inline_tests]:
        for use, inline in re.findall(r"\buse ((?:crate|super)::[^;]+);|\b((?:crate|super)::[\w:]+)", text):
            for path in expand(use or inline):
                parts = path.split("::")
                up = parts.count("super")
                yield module[:-up] + parts[up:] if up else parts[1:]


def faults(root: str, layers: list[str]) -> Iterator[str]:
    depth = {name: index for index, layer in enumerate(layers) for name in layer.split()}
    base = module_of(Path(root, "mod.rs"))
    for file in sorted(Path(root).rglob("*.rs")):
        if file.parent == Path(root) and file.stem in ("lib", "main", "mod"):
            continue
        own = module_of(file)[len(base)]
        if own not in depth:
            yield f"{file}: `{own}` has no layer in {Path(__file__).name}"
            continue
        for path in imports(file):
            if path[: len(base)] == base and len(path) > len(base):
                other = path[len(base)]
                if other != own and depth.get(other, -1) <= depth[own]:
                    yield f"{file}: `{own}` imports `{'::'.join(path)}`, which is not in a layer below it"


if found := [fault for root, layers in LAYERS.items() for fault in faults(root, layers)]:
    sys.exit("\n".join(found))
