"""A report as blocks of plain text, and its HTML and Markdown forms. All escaping is here."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

STYLE = Path(__file__).with_suffix(".css")
_RANGE = re.compile(r"[\d.,]+ \([\d.,]+ to [\d.,]+\)")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: str = "plain"  # or lead, warning or note
    opening: str = ""  # shown in bold before the text


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    bold: frozenset[tuple[int, int]] = frozenset()  # (row, column)


@dataclass(frozen=True)
class Picture:
    path: Path
    title: str
    caption: str


@dataclass(frozen=True)
class OfRows:
    """Blocks that show the user's own rows. Markdown, which goes into Git, leaves them out."""

    blocks: "Sequence[Block]"


Block = Heading | Paragraph | Table | Picture | OfRows


def page_without_rows(page: str) -> str:
    return re.sub(r'<section class="rows">.*?</section>', "", page, flags=re.DOTALL)


def to_html(blocks: Sequence[Block]) -> str:
    title = next(block.text for block in blocks if isinstance(block, Heading))
    body = "\n".join(map(_html, blocks))
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>\n{STYLE.read_text('utf-8')}</style>\n</head>\n"
        f"<body>\n<main>\n{body}\n</main>\n</body>\n</html>\n"
    )


def page_start(title: str) -> str:
    """A pattern that matches the start of our pages whose title starts like this."""
    return rf'<!doctype html>\n<html lang="en">\n.*<title>({title}).*</title>\n<style>\nbody '


def to_markdown(blocks: Sequence[Block], folder: Path) -> str:
    return "\n\n".join(filter(None, (_markdown(block, folder) for block in blocks))) + "\n"


def _html(block: Block) -> str:
    match block:
        case OfRows(blocks):
            return f'<section class="rows">{"".join(map(_html, blocks))}</section>'
        case Heading(text, level):
            return f"<h{level}>{escape(text)}</h{level}>"
        case Paragraph(text, style, opening):
            start = f"<b>{escape(opening)}</b> " if opening else ""
            return f'<p class="{style}">{start}{escape(text)}</p>'
        case Picture(path, title, caption):
            source = "data:image/png;base64," + b64encode(path.read_bytes()).decode()
            return (
                f'<figure><img src="{source}" alt="{escape(title)}">'
                f"<figcaption><b>{escape(title)}.</b> {escape(caption)}</figcaption></figure>"
            )
        case Table(header, rows, bold):
            head = "".join(f"<th>{escape(name)}</th>" for name in header)
            body = "\n".join(
                f"<tr>{''.join(_cell(text, (r, c) in bold) for c, text in enumerate(row))}</tr>"
                for r, row in enumerate(rows)
            )
            return f'<div class="table"><table>\n<tr>{head}</tr>\n{body}\n</table></div>'


def _cell(text: str, bold: bool) -> str:
    value, sign, margin = map(escape, text.partition(" (" if _RANGE.fullmatch(text) else " ± "))
    value = f"<b>{value}</b>" if bold else value
    start = '<td class="long">' if len(text) > 40 else "<td>"
    return f"{start}{value}<small>{sign}{margin}</small></td>" if sign else f"{start}{value}</td>"


def _markdown(block: Block, folder: Path) -> str:
    match block:
        case OfRows():
            return ""
        case Heading(text, level):
            return f"{'#' * level} {_literal(text)}"
        case Paragraph(text, style, opening):
            start = f"**{_literal(opening)}** " if opening else ""
            return ("> **Warning.** " if style == "warning" else start) + _literal(text)
        case Picture(path, title, caption):
            link = path.relative_to(folder).as_posix()
            return f"![{_literal(title)}]({link})\n\n**{_literal(title)}.** {_literal(caption)}"
        case Table(header, rows, bold):
            cells = [
                [f"**{t}**" if (r, c) in bold else t for c, t in enumerate(map(_literal, row))]
                for r, row in enumerate(rows)
            ]
            lines = [list(map(_literal, header)), ["---"] + ["--:"] * (len(header) - 1), *cells]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _literal(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))
