"""A fusion's SVG, read back as a viewer would."""

import re
from xml.etree import ElementTree

SVG = "{http://www.w3.org/2000/svg}"
WHOLE = {"detail": "full", "fold": False}  # every axis of every tensor


def lines(element):
    return [" ".join(span.text for span in text) for text in element.iter(f"{SVG}text")]


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _box(rect, group=None):
    dx, dy = (0, 0) if group is None else map(float, re.findall(r"[-\d.]+", group.get("transform")))
    x, y, width, height = (float(rect.get(name)) for name in ("x", "y", "width", "height"))
    return x + dx, y + dy, x + dx + width, y + dy + height


class Drawn:
    """`cards` has each card's text, `members` its tensors, and `kernels` the cards inside each frame."""

    def __init__(self, f, **look):
        self.root = ElementTree.fromstring(f.svg(**WHOLE | look))
        self.words = " ".join(lines(self.root))
        self.groups = {
            f._state[int(group.get("data-tensor"))].name: group
            for group in self.root.iterfind(".//*[@data-tensor]")
        }
        self.members = {
            name: [f._state[int(id_)].name for id_ in group.get("data-members", "").split()] or [name]
            for name, group in self.groups.items()
        }
        self.cards = {name: " ".join(lines(group)) for name, group in self.groups.items()}
        self.boxes = {name: _box(group.find(f"{SVG}rect"), group) for name, group in self.groups.items()}
        self.kernels = [
            {name for name, box in self.boxes.items() if overlap(box, _box(frame))}
            for frame in self.root.iterfind(".//*[@class='kernel']")
        ]
        labels = [g for g in self.root.iter(f"{SVG}g") if len(g) and "index-label" in g[0].get("class", "")]
        self.labels, self.label_boxes = [lines(g) for g in labels], [_box(g[0], g) for g in labels]

        def ends(element):
            return tuple(f._state[int(element.get(end))].name for end in ("data-from", "data-to"))

        joining = list(self.root.iterfind(".//*[@data-from]")) if self.cards else []
        self.flows = {ends(x) for x in joining if re.fullmatch("arrow (?!promotion).*", x.get("class"))}
        self.order_path = {ends(x) for x in joining if x.get("class") == "order-path"}
