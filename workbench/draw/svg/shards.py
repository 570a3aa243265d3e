"""A sharded fusion: a column for each device, a row for each tensor, and a band for each collective."""

from collections.abc import Sequence
from itertools import islice

from workbench.analysis.collectives import Collective
from workbench.analysis.sharding import Place, Shardings
from workbench.diagnostics import plural
from workbench.draw import style
from workbench.draw.svg.sheet import Sheet
from workbench.ids import AxisId
from workbench.ir.tensor import Tensor

_MOST_DEVICES, _MOST_TENSORS, _MOST_RUNS = 8, 24, 16
_LEFT, _ROW, _WIDTH, _HEIGHT = 150, 44, 48, 32
_HELD, _REPLICA, _COLLECTIVE = "#5fb877", style.TINTS[0], style.TINTS[2]


def shards_svg(shardings: Shardings, collectives: Sequence[Collective], problems: Sequence[str]) -> str:
    return _Drawing(shardings, collectives, problems).sheet.svg()


class _Drawing:
    def __init__(
        self, shardings: Shardings, collectives: Sequence[Collective], problems: Sequence[str]
    ) -> None:
        state, self._shardings = shardings.state, shardings
        tensors = [tensor for tensor in state.live if shardings[tensor.id].mesh]
        devices = sorted({device for tensor in tensors for device in shardings.places(tensor)})
        self.sheet = Sheet(f"{plural(len(devices), 'device')}, {plural(len(collectives), 'collective')}")
        self.sheet.say("Each box is a whole tensor, with the part that the device holds filled in.")
        for problem in problems:
            self.sheet.say(problem, "promotion")
        shown = tensors
        if len(tensors) > _MOST_TENSORS:
            moved = {id_ for each in collectives for id_ in (each.producer, each.consumer)}
            shown = [x for x in tensors if x.is_input or x.id in state.output_ids or x.id in moved][
                :_MOST_TENSORS
            ]
        self._devices = devices[:_MOST_DEVICES]
        if len(shown) < len(tensors) or len(self._devices) < len(devices):
            self.sheet.say(
                f"{len(shown)} tensors and {len(self._devices)} devices are shown. The tables list all of "
                "them."
            )
        texts = (shardings.shard_text(x, place) for x in shown for place in shardings.places(x).values())
        self._column = _WIDTH + 28 + max((style.text_width(text, style.SMALL) for text in texts), default=0)
        top = self.sheet.bottom + 20
        for column, device in enumerate(self._devices):
            self.sheet.label(_LEFT + column * self._column, top, f"device {device}", bold=True)
        for tensor in shown:
            for collective in (each for each in collectives if each.consumer == tensor.id):
                self._band(collective.sentence(state))
            self._row(tensor)
        keys = [(_HELD, "a shard"), (_REPLICA, "the whole tensor"), (_COLLECTIVE, "a collective")]
        self.sheet.legend(keys)

    def _band(self, sentence: str) -> None:
        y, text = self.sheet.bottom + 8, style.shortened(sentence, 160)
        width = max(_LEFT + len(self._devices) * self._column, style.text_width(text, style.SMALL) + 12)
        self.sheet.rectangle(0, y, width, 20, _COLLECTIVE)
        self.sheet.label(6, y + 14, text)

    def _row(self, tensor: Tensor) -> None:
        sheet, shardings, y = self.sheet, self._shardings, self.sheet.bottom + _ROW - _HEIGHT - 4
        shape = [shardings.extent(axis) for axis in tensor.visible]
        sheet.label(0, y + 13, style.shortened(tensor.name, 20), bold=True)
        sheet.label(0, y + 28, style.shortened(f"{shape}{'' if tensor.mesh else ' inferred'}", 24), "faint")
        places = shardings.places(tensor)
        for column, device in enumerate(self._devices):
            if device in places:
                self._box(tensor, places[device], _LEFT + column * self._column, y)

    def _box(self, tensor: Tensor, place: Place, x: float, y: float) -> None:
        """It shows two axes, the sharded ones first. A tensor with one axis is a row."""
        shardings, text = self._shardings, self._shardings.shard_text(tensor, place)
        sharded = {each.axis for each in shardings[tensor.id].axes.values()}
        chosen = sorted(tensor.visible, key=lambda axis: axis not in sharded)[:2]
        spans = [self._spans(tensor, axis, place) for axis in tensor.visible if axis in chosen]
        rows, columns = [[(0.0, 1.0)], [(0.0, 1.0)], *spans][-2:]
        for top, height in rows:
            for left, width in columns:
                at = x + left * _WIDTH, y + top * _HEIGHT, width * _WIDTH, height * _HEIGHT
                self.sheet.rectangle(*at, _HELD if sharded else _REPLICA)
        self.sheet.rectangle(x, y, _WIDTH, _HEIGHT, "none", style.BORDER)
        self.sheet.label(x + _WIDTH + 6, y + 20, text, "faint")

    def _spans(self, tensor: Tensor, axis: AxisId, place: Place) -> list[tuple[float, float]]:
        """Where each held run starts and how long it is, as shares of the axis. Many are drawn as a few."""
        extent = self._shardings.extent(axis)
        runs = list(islice(self._shardings.runs(tensor, axis, place), _MOST_RUNS + 1))
        if len(runs) > _MOST_RUNS:
            extent = runs.pop().start - runs[0].start
        return [(run.start / extent, len(run) / extent) for run in runs if run.stop <= extent]
