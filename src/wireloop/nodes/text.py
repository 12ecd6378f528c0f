"""Nodes that read a model's answer, and keep a history for its next prompt."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from string import Formatter
from typing import Any

from wireloop.dataflow.node import Node, Port, setting
from wireloop.kernel.suggest import did_you_mean

_ENTRY_TEMPLATE = "Step {step}: {entry}"


def chosen(config: Mapping[str, Any], key: str, choices: Sequence[str]) -> str:
    """The setting `key`, which must be one of `choices`; the first by default."""
    value: str = config.get(key) or choices[0]
    if value not in choices:
        raise ValueError(
            f"{key!r} must be one of {', '.join(choices)}, not {value!r}.{did_you_mean(value, choices)}"
        )
    return value


class TextParse(Node):
    """Picks a value out of text: one of several choices, a regular expression's match, or a JSON field."""

    node_type = "textParse"
    display_name = "Parse text"
    category = "text"
    input_ports = (Port("text", "TEXT"),)
    output_ports = (
        Port("value", "TEXT", "What was found, or the default."),
        Port("index", "ACTION", "The choice's position, or -1."),
        Port("rest", "TEXT", "The text without the match."),
    )
    config_schema = (
        setting("mode", "choice", "choice", "How to search.", "choice", "regex", "json_field"),
        setting("choices", "text", "", "Comma-separated; the first that occurs in the text wins."),
        setting(
            "scan", "choice", "last_line_first", "Where to look for a choice.", "last_line_first", "full_text"
        ),
        setting("pattern", "text", "", "A regular expression; its first group is the value."),
        setting("json_key", "text", "", "A dotted path, such as plan.action."),
        setting("default", "text", "", "The value when nothing is found."),
    )

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        text = "" if inputs["text"] is None else str(inputs["text"])
        default = "" if self.config.get("default") is None else str(self.config["default"])
        mode = chosen(self.config, "mode", ("choice", "regex", "json_field"))
        found = {"choice": self._choice, "regex": self._regex, "json_field": self._json_field}[mode](text)
        value, rest = found or (default, text)
        choices = self._choices() if mode == "choice" else []
        return {"value": value, "index": choices.index(value) if value in choices else -1, "rest": rest}

    def _choices(self) -> list[str]:
        given = self.config.get("choices") or ""
        choices = (str(choice).strip() for choice in (given.split(",") if isinstance(given, str) else given))
        return [choice for choice in choices if choice]

    def _choice(self, text: str) -> tuple[str, str] | None:
        last_line = [] if self.config.get("scan") == "full_text" else text.rstrip().splitlines()[-1:]
        for part in (*last_line, text):
            for choice in self._choices():
                pattern = re.compile(re.escape(choice), re.IGNORECASE)
                if pattern.search(part):
                    return choice, pattern.sub("", text, count=1).strip()
        return None

    def _regex(self, text: str) -> tuple[str, str] | None:
        pattern = self.config.get("pattern") or ""
        try:
            match = re.search(pattern, text, re.DOTALL | re.IGNORECASE)
        except re.error as error:
            raise ValueError(f"'pattern' {pattern!r} is not a regular expression: {error}.") from None
        if match is None:
            return None
        return match[min(match.re.groups, 1)] or "", (text[: match.start()] + text[match.end() :]).strip()

    def _json_field(self, text: str) -> tuple[str, str] | None:
        for candidate in (text, text[text.find("{") : text.rfind("}") + 1]):
            try:
                value = json.loads(candidate)
            except (ValueError, RecursionError):
                continue
            for key in (self.config.get("json_key") or "").split("."):
                value = value.get(key) if isinstance(value, dict) else None
            return None if value is None else (str(value), text)
        return None


class _NamesOnly(Formatter):
    """A template comes from a graph file, so it may name values but not reach into them."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, str]:
        return kwargs[field_name], field_name


class HistoryLog(Node):
    """Keeps the entries that it is sent, and gives the latest as numbered lines."""

    node_type = "historyLog"
    display_name = "History"
    category = "text"
    input_ports = (Port("entry", "TEXT", optional=True),)
    output_ports = (Port("history", "TEXT"),)
    config_schema = (
        setting("max_entries", "integer", 20, "How many entries to show."),
        setting("template", "text", _ENTRY_TEMPLATE, "One entry's line."),
    )

    def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        lines: list[str] = ctx.lines or []
        total: int = ctx.total or 0
        if inputs.get("entry") is not None and (entry := str(inputs["entry"]).strip()):
            limit = self.config.get("max_entries")
            excess = len(lines) + 1 - (20 if limit is None else int(limit))
            ctx.lines = lines = [*lines, self._line(ctx.step, entry)][max(excess, 0) :]
            ctx.total = total = total + 1
        omitted = [f"(...{total - len(lines)} earlier steps omitted)"] if total > len(lines) else []
        return {"history": "\n".join(omitted + lines) if total else "(no history yet)"}

    def _line(self, step: int, entry: str) -> str:
        try:
            return _NamesOnly().format(self.config.get("template") or _ENTRY_TEMPLATE, step=step, entry=entry)
        except (LookupError, TypeError, ValueError):
            return _ENTRY_TEMPLATE.format(step=step, entry=entry)
