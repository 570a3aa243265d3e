"""A scene as DOT that any Graphviz can lay out, with each card as an HTML table."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

import graphviz

from workbench.draw import style
from workbench.draw.layout import CardLayout, dataflow_graph, lay_out_card, spine
from workbench.draw.scene.model import Card, Cell, Diagram, Frame, Key, Note, Scene, Vertex, legend_of
from workbench.draw.style import SMALL


def dot_of(scene: Scene, bare: bool) -> str:
    """The picture as Graphviz source. Unless it is `bare`, it stands under its title and its legend."""
    graph = dataflow_graph()
    graph.attr(fontname="Helvetica", labelloc="t", label="" if bare else _legend(scene))
    graph.attr("node", shape="plain", fontname="Helvetica")
    graph.attr("edge", color=style.FAINT, arrowsize="0.65", fontname="Helvetica")
    if scene.sets:
        _add_diagram(graph, scene.sets, "s")
    elif any(card.history for card in scene.cards):
        _add_histories(graph, scene)
    else:
        straight = spine([card.tensor for card in scene.cards], [(x.source, x.target) for x in scene.flows])
        for card in scene.cards:
            graph.node(f"n{card.tensor}", _table(card), group="spine" if card.tensor in straight else None)
        _add_kernels(graph, scene.frames)
    for link in (*scene.flows, *scene.promotions):
        look = _edge(link.kind) | (_edge("order") if link.carries_order else {})
        label = _frame(list(map(_note, link.label)), 'border="0" cellpadding="1"') if link.label else None
        graph.edge(f"n{link.source}", f"n{link.target}", label, **look)
    return str(graph.source)


def _edge(kind: str) -> dict[str, str]:
    arrow = style.ARROWS[kind]
    return arrow.dot | ({} if arrow.colour == style.FAINT else {"color": arrow.colour})


def _add_kernels(graph: graphviz.Digraph, frames: Sequence[Frame]) -> None:
    for frame in frames:
        # Short lines stay clear of the arrows.
        narrow = [Note(part, note.ink) for note in frame.notes for part in note.text.split(", ")]
        with graph.subgraph(name=f"cluster{frame.number}") as cluster:
            rows = [f'<td align="left">{_font(frame.title, 11, bold=True)}</td>', *map(_note, narrow)]
            look = {"style": "rounded,filled", "color": style.BORDER, "fillcolor": "#f0f1f4"}
            cluster.attr(label=_frame(rows, 'border="0"', 0), labeljust="l", **look)
            for tensor in frame.tensors:
                cluster.node(f"n{tensor}")


def _add_histories(graph: graphviz.Digraph, scene: Scene) -> None:
    """A cluster for each tensor. The dataflow joins their titles."""
    for card in scene.cards:
        if not card.history:
            graph.node(f"n{card.tensor}", _table(card))
            continue
        with graph.subgraph(name=f"cluster{card.tensor}") as cluster:
            cluster.attr(label="", style="rounded", color=style.BORDER)
            rows = _title(card)
            rows += [_font(note.text, SMALL, style.INKS[note.ink]) for note in card.notes]
            cluster.node(f"n{card.tensor}", _frame([f"<td>{row}</td>" for row in rows], 'border="0"'))
            _add_diagram(cluster, card.history, f"n{card.tensor}_")
            made = {link.target for link in card.history.links}
            for vertex in card.history.vertices:
                if vertex.id not in made:
                    cluster.edge(f"n{card.tensor}", f"n{card.tensor}_{vertex.id}", style="invis")


def _add_diagram(graph: graphviz.Digraph, diagram: Diagram, prefix: str) -> None:
    for vertex in diagram.vertices:
        graph.node(f"{prefix}{vertex.id}", _vertex(vertex))
    for link in (link for link in diagram.links if link.kind):
        graph.edge(f"{prefix}{link.source}", f"{prefix}{link.target}", **_edge(link.kind))


def _vertex(vertex: Vertex) -> str:
    lines = [*(f"{x.label} {x.mark.text if x.mark else ''}".strip() for x in vertex.members), vertex.caption]
    rows = [_cell(vertex.cell)] if vertex.cell else []
    rows += [f"<td>{_font(line, SMALL)}</td>" for line in lines if line]
    is_framed = vertex.is_set or not vertex.cell
    return _frame(rows, f'style="rounded" color="{style.BORDER}"' if is_framed else 'border="0"')


def _table(card: Card) -> str:
    layout = lay_out_card(card)
    whole = f'colspan="{1 + layout.columns}" align="left"'
    rows = [
        *(f"<td {whole}>{line}</td>" for line in _title(card)),
        *(() if card.is_list else _axis_rows(card, layout)),
        *_loop_rows(card, [box.columns for box in layout.loops]),
        *(_note(note, whole) for note in card.notes),
    ]
    outline = "rounded,dashed" if card.is_unused else "rounded"
    return _frame(rows, f'style="{outline}" color="{style.BORDER}" bgcolor="{style.PAPER}"')


def _axis_rows(card: Card, layout: CardLayout) -> Iterator[str]:
    for number, row in enumerate(card.grid.rows):
        cells = [
            _cell(box.cell, f'colspan="{box.columns}" rowspan="{box.bottom - box.top + 1}"')
            for box in sorted(layout.boxes, key=lambda box: box.left)
            if box.top == number
        ]
        label = _label(" to ".join(word for word in (row.change, row.domain) if word))
        yield label + ("".join(cells) or f"<td>{_font('no axes', SMALL, style.FAINT)}</td>")


def _loop_rows(card: Card, widths: Sequence[int]) -> Iterator[str]:
    """`widths` has the number of columns that each loop spans."""
    if card.inline_position:
        shared = sum(widths[: card.inline_position])
        yield _label("inlined") + f'<td colspan="{shared}" border="3" sides="T" color="{style.INK}"></td>'
    if card.has_loop_row:
        yield _label("runs as") + "".join(
            f'<td colspan="{width}">{_font(loop.parallel, SMALL, bold=True)}'
            f"{_font(f' {loop.promotion}', SMALL, style.PROMOTION)}</td>"
            for width, loop in zip(widths, card.loops, strict=True)
        )
    for site in card.sites:
        words = _font(f"{site.text} ↑", SMALL, bold=True)
        yield f'<td colspan="{1 + sum(widths[: site.position])}" align="right">{words}</td>'


def _title(card: Card) -> list[str]:
    """The lines above the axes."""
    lines = [_font(x.name, 12, bold=True) + _font(f" {x.formula}", 12) for x in card.entries]
    if card.is_list or not lines:
        lines.insert(0, _font(card.name, 14, bold=True) + _font(card.formula and f" = {card.formula}", 12))
    lines[0] += _font(f"   {card.badge}  {card.position_text}", SMALL, style.FAINT, bold=True)
    return [*lines, *(_font(line, 11) for line in card.equation)]


def _font(text: str, size: int, colour: str = style.INK, bold: bool = False) -> str:
    if not text.strip():
        return ""  # an empty element breaks the whole label
    # Graphviz would expand \N and \G, and reads "]]>" and its like as markup.
    safe = style.escape(text).replace("\\", "\\\\").replace("]", "&#93;")
    return f'<font point-size="{size}" color="{colour}">{f"<b>{safe}</b>" if bold else safe}</font>'


def _label(text: str) -> str:
    return f'<td align="right">{_font(text, SMALL, style.FAINT)}</td>'


def _note(note: Note, attributes: str = 'align="left"') -> str:
    return f"<td {attributes}>{_font(note.text, SMALL, style.INKS[note.ink])}</td>"


def _frame(rows: Sequence[str], attributes: str, spacing: int = 3) -> str:
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f'<<table cellborder="0" cellspacing="{spacing}" {attributes}>\n{body}\n</table>>'


def _cell(cell: Cell, size: str = "") -> str:
    ink = style.PAPER if cell.paint == "broadcast" else style.INK
    before, after = cell.around_extent
    words = (
        _font(f"{cell.label} ", 12, ink, True)
        + _font(before, SMALL, ink)
        + _font(cell.extent, 12, ink, True)
        + _font(f"{after}  {cell.group_text}", SMALL, ink)
        + _font(f"  {cell.mark.text}" if cell.mark else "", SMALL, ink, True)
    )
    outline = f' border="1" color="{style.INK}"' if cell.is_reduction else ""
    outline = f' border="2" color="{style.PROMOTION}"' if cell.mark and cell.mark.is_news else outline
    look = f'cellpadding="4" style="rounded" bgcolor="{style.FILLS[cell.paint]}"{outline}'
    return f"<td {size} {look}>{words}</td>"


def _legend(scene: Scene) -> str:
    lines = [_font(scene.title, 14, bold=True)]
    for remark in scene.remarks:
        lines += [_font(line, 11, style.INKS[remark.ink]) for line in textwrap.wrap(remark.text, 70)]
    rows = [f'<td colspan="2" align="left">{line}</td>' for line in lines]
    rows += [
        f'{_swatch(key)}<td align="left">{_font(key.text, SMALL, style.FAINT)}</td>'
        for key in legend_of(scene)
        if key.kind not in ("inline", "wedge", "site", "fold", "warning")  # the cards say these in words
    ]
    return _frame(rows, 'border="0"')


def _swatch(key: Key) -> str:
    if arrow := style.ARROWS.get(key.kind):
        return f"<td>{_font(arrow.sign, SMALL, arrow.colour)}</td>"
    look = f'bgcolor="{style.FILLS[key.kind]}"' if key.kind in style.FILLS else 'border="1"'
    look = f'border="2" color="{style.PROMOTION}"' if key.kind == "news" else look
    return f'<td width="30" style="rounded" {look}></td>'
