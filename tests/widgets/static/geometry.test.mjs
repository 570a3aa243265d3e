import assert from "node:assert/strict";
import test from "node:test";
import {
  contain,
  farLabel,
  gather,
  nudge,
  zoomed,
} from "../../../widgets/workbench_widgets/static/picture/geometry.js";

test("zooming out drops each level of detail before anything shrinks, and zooming in brings them back", () => {
  const walk = (view, factor, times) => Array.from({ length: times }, () => (view = zoomed(view, factor)));
  const text = (views) => views.map(({ detail, scale }) => `${detail} ${scale}`);
  assert.deepEqual(text(walk({ detail: "full", scale: 1.5 }, 0.5, 4)), ["full 1", "loops 1", "names 1", "names 0.5"]);
  assert.deepEqual(text(walk({ detail: "names", scale: 0.8 }, 2, 6)), [
    "names 1",
    "loops 1",
    "full 1",
    "full 2",
    "full 4",
    "full 4",
  ]);
});

test("content is centred if it fits, and otherwise leaves no gap", () => {
  assert.deepEqual([contain(-70, 60, 100, 8), contain(50, 300, 100, 8), contain(-900, 300, 100, 8)], [20, 8, -208]);
});

test("a stretch is moved only if it is cut off, and one that is too long shows its start", () => {
  assert.deepEqual(
    [nudge(2, 50, 100, 8), nudge(80, 50, 100, 8), nudge(-5, 50, 100, 8), nudge(40, 200, 100, 8)],
    [0, -38, 13, -40],
  );
});

test("boxes are gathered only while they fit together", () => {
  const at = (y) => ({ x: 0, y, width: 50, height: 20 });
  assert.deepEqual(gather([at(100), at(900), at(40)], { width: 99, height: 99 }), {
    x: 0,
    y: 40,
    width: 50,
    height: 80,
  });
});

test("a far card's label is cut to fit, or left out", () => {
  const card = { label: "scaled_rows", width: 100, height: 30 };
  assert.deepEqual(
    [0.9, 0.45, 0.3].map((scale) => farLabel(card, scale)),
    ["scaled_rows", "scale…", ""],
  );
});
