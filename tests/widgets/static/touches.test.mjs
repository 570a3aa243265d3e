import assert from "node:assert/strict";
import test from "node:test";
import { cellSentence, rampColour, touchesUntil } from "../../../widgets/workbench_widgets/static/results/touches.js";

// Rows 4 and 5, columns 2 and 3, of t[2, 3, 4]. Two threads of a block of (4, 2) touch its last cell.
const map = {
  shape: [2, 3, 4],
  window: { rows: 6, columns: 4, top: 4, left: 2, height: 2, width: 2 },
  cell: [0, 3, 3],
  moment: [0, 0, 1],
  block: [1, 1, 1],
  thread: [0, 1, 6],
  access: [0, 0, 0],
  launches: [["kernel", [2, 1, 1], [4, 2, 1]]],
  moments: ["computing t at i = 0", "computing t at i = 1"],
};

test("a cell has only the touches up to the chosen moment", () => {
  assert.deepEqual(touchesUntil(map, 0), [[0], [], [], [1]]);
  assert.deepEqual(touchesUntil(map, 1), [[0], [], [], [1, 2]]);
});

test("a cell is named by its element, and its last thread by x, y and z", () => {
  const about = (cell, events) => cellSentence(map, { name: "t", writes: false, cell, events });
  assert.equal(about(3, [1, 2]), "t[1, 2, 3] is read 2 times, last by block 1, thread (2, 1, 0), computing t at i = 1");
  assert.equal(about(1, []), "t[1, 1, 3] is untouched so far");
});

test("the last row of a wrapped axis may end early", () => {
  const wrapped = { ...map, shape: [70], window: { rows: 2, columns: 64, top: 0, left: 0, height: 2, width: 64 } };
  const about = (cell) => cellSentence(wrapped, { name: "t", writes: true, cell, events: [] });
  assert.deepEqual([about(69), about(70)], ["t[69] is untouched so far", "Past the end"]);
});

test("the ramp grows lighter all the way", () => {
  const lightness = (share) => {
    const [red, green, blue] = rampColour(share).match(/\d+/g).map(Number);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  for (let step = 0; step < 20; step++) assert.ok(lightness(step / 20) < lightness((step + 1) / 20));
});
