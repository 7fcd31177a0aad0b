"""A page that stands alone: it loads nothing, and can run nothing."""

import html

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.8em 0 0.4em; border-bottom: 1px solid #8885 } small { float: right; font-weight: normal }
pre { font-size: 13px } .warplab { margin-top: 0.8em }
.text { background: #8881; padding: 0.6em; white-space: pre-wrap; overflow-wrap: anywhere }
.text i { display: inline-block; width: 3em; opacity: 0.5; font-style: normal; user-select: none }
"""


def paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def text_block(text: str, numbered: bool = False) -> str:
    lines = map(html.escape, (text if numbered else text.lstrip("\n")).split("\n"))
    return '<pre class="text">{}</pre>'.format(
        "\n".join(f"<i>{n}</i>" * numbered + line for n, line in enumerate(lines, 1))
    )


def page(title: str, *parts: str) -> str:
    """`parts` are HTML."""
    head = f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    head += (
        f'<meta name="viewport" content="width=device-width"><title>{html.escape(title)}</title><style>{_STYLE}</style>'
    )
    body = "\n".join([f"<h1>{html.escape(title)}</h1>", *parts])
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'
