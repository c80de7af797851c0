"""Apply a chat template as transformers does, if possible without its slow import."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from groundling.conversation import Message


def render(template: str, messages: list[Message], settings: Mapping[str, Any]) -> str:
    given: dict[str, Any] = {"add_generation_prompt": True, "tools": None, "documents": None}
    given |= settings
    if compiled := _compiled(template):
        return compiled.render(**given, messages=messages)
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template([messages], chat_template=template, **given)[0][0]


@cache
def _compiled(template: str) -> Template | None:
    """Compile a template. Return None if it needs transformers' own tags or hardened globals."""
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    withheld, sandbox.filters["tojson"] = set(sandbox.globals), _json
    sandbox.globals = {
        "raise_exception": _refuse,
        "strftime_now": lambda f: format(datetime.now(), f),
    }
    try:
        needs = meta.find_undeclared_variables(tree := sandbox.parse(template))
    except TemplateSyntaxError:
        return None
    return None if needs & withheld else sandbox.from_string(tree)


def _json(value: object, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
