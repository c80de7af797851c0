"""An OpenAPI description as a page: its routes, and the fields of their bodies."""

import json
from html import escape

from groundling.json_values import Row
from groundling.views.pages import head

_BOUNDS = {"minimum": "from", "maximum": "to", "maxItems": "at most", "maxLength": "at most"}
_FASTAPIS_OWN = ("HTTPValidationError", "ValidationError")


def api_page(description: Row) -> str:
    routes = "".join(
        _route(method, path, operation)
        for path, operations in description["paths"].items()
        for method, operation in operations.items()
    )
    schemas = description["components"]["schemas"]
    bodies = "".join(_schema(name, schemas[name]) for name in schemas if name not in _FASTAPIS_OWN)
    return (
        f"{head('groundling API')}<header><h1>groundling API</h1>"
        f'<p class="quiet">{escape(description["info"]["summary"])}</p>'
        '<a href="openapi.json">openapi.json</a></header>\n<main class="stack">'
        f"{_card('Routes', ['route', 'body', ''], routes)}{bodies}</main></html>\n"
    )


def _route(method: str, path: str, operation: Row) -> str:
    body = operation.get("requestBody")
    takes = _kind(body["content"]["application/json"]["schema"]) if body else ""
    return _row(f"{method.upper()} {path}", takes, escape(operation["description"]))


def _schema(name: str, schema: Row) -> str:
    def default(field: str, about: Row) -> str:
        if field in schema.get("required", ()):
            return "required"
        value = about.get("default")
        return "" if value in (None, []) or isinstance(value, dict) else escape(json.dumps(value))

    rows = "".join(
        _row(field, _kind(about), default(field, about), escape(about.get("description", "")))
        for field, about in schema["properties"].items()
    )
    return _card(name, ["field", "type", "default", ""], rows)


def _kind(schema: Row) -> str:
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if "anyOf" in schema:
        return " or ".join(_kind(each) for each in schema["anyOf"] if each.get("type") != "null")
    kind = f"list of {_kind(schema['items'])}" if "items" in schema else schema.get("type", "any")
    bounds = " ".join(f"{word} {schema[key]:g}" for key, word in _BOUNDS.items() if key in schema)
    return f"{kind} ({bounds})" if bounds else kind


def _row(name: str, *cells: str) -> str:
    rest = "".join(f"<td>{cell}</td>" for cell in cells)
    return f'<tr><th scope="row"><code>{escape(name)}</code></th>{rest}</tr>\n'


def _card(title: str, columns: list[str], rows: str) -> str:
    names = "".join(f'<th class="quiet">{name}</th>' for name in columns)
    return (
        f'<section class="card" id="{escape(title)}"><h2>{escape(title)}</h2>'
        f'<div class="wide"><table><tr>{names}</tr>\n{rows}</table></div></section>\n'
    )
