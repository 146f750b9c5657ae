"""Writes config.schema.json and config-reference.md from the config's specs. Usage: python docs/generate.py"""

import json
import re
from pathlib import Path

from mach3py.config.spec import Config

INTRODUCTION = """\
# Config reference

Every key of a config, generated from the schema by `docs/generate.py`. [config.md](config.md) is the guide.
`[x, ...]` is a list, for which one item may stand, and `{name: x}` is a mapping. [inputs.md](inputs.md#tables) has the
short forms of a table.
"""
WORDS = {"string": "text", "boolean": "true or false", "array": "list", "object": "mapping"}


def title(name):
    return re.sub(r"(?<=.)([A-Z])", r" \1", name.removesuffix("Spec")).capitalize()


def kinds(part, linked):
    """In words, what a part of the schema accepts. The entries that it links to are added to `linked`."""
    if "$ref" in part:
        linked.append(name := part["$ref"].split("/")[-1])
        return [f"[{title(name).lower()}](#{title(name).lower().replace(' ', '-')})"]
    if choices := part.get("anyOf") or part.get("oneOf"):
        types = [choice.get("type") for choice in choices]
        if "number" in types and "boolean" in types:
            return ["expression"]
        # Text beside a number is only another spelling of it, as a list or a file's name is of a table.
        found = [kind for choice in choices if choice.get("type") != "null" for kind in kinds(choice, linked)]
        found = [kind for kind in found if kind != "text" or not {"number", "integer"} & set(types)]
        found = [kind for kind in found if not any(other.endswith("...]") and kind in other[1:] for other in found)]
        found = [kind for kind in found if kind not in ("text", "list") or "[table](#table)" not in found]
        return list(dict.fromkeys(found))
    if "enum" in part or "const" in part:
        return [f"`{str(word).lower()}`" for word in part.get("enum") or [part["const"]]]
    if "prefixItems" in part:
        return [f"[{', '.join(' or '.join(kinds(item, linked)) for item in part['prefixItems'])}]"]
    if (inner := part.get("items") or part.get("additionalProperties")) not in (None, True):
        each = " or ".join(kinds(inner, linked))
        return [f"[{each}, ...]" if part["type"] == "array" else f"{{name: {each}}}"]
    return [WORDS.get(part.get("type"), part.get("type", "list"))]


def reference(schema):
    entries, waiting, lines = {"Config": schema, **schema["$defs"]}, ["Config"], [INTRODUCTION]
    while waiting:
        if not (entry := entries.pop(name := waiting.pop(0), None)):
            continue
        linked = []
        lines += [f"## {title(name)}\n", *[f"{entry.get('description')}\n"] * ("description" in entry)]
        lines += ["| key | takes | default | |", "|---|---|---|---|"]
        for key, part in entry["properties"].items():
            default = "" if part.get("default") in (None, []) else f"`{json.dumps(part['default']).strip(chr(34))}`"
            default = "required" if key in entry.get("required", ()) else default
            description = " ".join(part["description"].split()).replace("|", r"\|")
            description = re.sub(r"(`[^`]*`)|\*", lambda match: match[1] or r"\*", description)
            lines.append(f"| `{key}` | {', '.join(kinds(part, linked))} | {default} | {description} |")
        lines.append("")
        waiting = linked + waiting
    return "\n".join(lines)


def pages():
    schema = Config.model_json_schema()
    return {"config.schema.json": json.dumps(schema, indent=1) + "\n", "config-reference.md": reference(schema)}


if __name__ == "__main__":
    for file, text in pages().items():
        Path(__file__).with_name(file).write_text(text, "utf-8")
