"""Chat templates. They come with a downloaded model, so they run in Jinja's sandbox."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from .._errors import Error, InvalidArgument
from ._export import read_json

Messages = Sequence[Mapping[str, Any]]


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: int | None = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML and sorts the keys, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> jinja2.Template:
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = _raise_exception
    sandbox.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return sandbox.from_string(source)


class ChatTemplate:
    """False if the folder has none."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "tokenizer_config.json"
        config = read_json(self._path)
        named = read_json(folder / "special_tokens_map.json") | {key: config[key] for key in config if config[key]}
        tokens = {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}
        self._tokens = {
            key: value for key, value in tokens.items() if key.endswith("_token") and isinstance(value, str)
        }

        found = config.get("chat_template")
        entries = found if isinstance(found, list) else [{"name": "default", "template": found}] if found else []
        if not all(isinstance(entry, dict) and isinstance(entry.get("template"), str) for entry in entries):
            raise Error(f"{self._path}: chat_template must be a string, or a list of names and templates")
        self._sources: dict[str, str] = {str(entry.get("name")): entry["template"] for entry in entries}
        for name, file in (
            ("tool_use", "additional_chat_templates/tool_use.jinja"),
            ("default", "chat_template.jinja"),
        ):
            if (folder / file).exists():
                self._path = folder / file
                try:
                    self._sources[name] = self._path.read_text(encoding="utf-8-sig")
                except UnicodeError as error:
                    raise Error(f"{self._path}: {error}") from None

    def __bool__(self) -> bool:
        return "default" in self._sources

    def render(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        """The conversation, up to where the assistant's next answer begins."""
        if not self:
            raise InvalidArgument(f"{self._path.parent}: the model has no chat template; give it plain text")
        source = self._sources["tool_use" if variables.get("tools") and "tool_use" in self._sources else "default"]
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        try:
            return _compiled(source).render({**self._tokens, **defaults, **variables, "messages": messages})
        except Exception as error:  # A template is a program, and fails in any of Python's ways.
            raise InvalidArgument(f"{self._path}: the chat template fails: {error}") from None
