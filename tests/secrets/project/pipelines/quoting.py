"""The ways in which a program quotes a text."""

import html
import json
import shlex
from urllib.parse import quote, quote_plus

QUOTINGS = {
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
    "json as it is": lambda text: json.dumps(text, ensure_ascii=False),
    "url": quote,
    "query": quote_plus,
    "shell": shlex.quote,
    "sql": lambda text: text.replace("'", "''"),
    "html": html.escape,
    "one line": lambda text: " ".join(text.split()),
}


def quoted(text, ways):
    for way in ways:
        text = QUOTINGS[way](text)
    return text
