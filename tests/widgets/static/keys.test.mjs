import assert from "node:assert/strict";
import test from "node:test";
import { typedMatch } from "../../../widgets/workbench_widgets/static/base/keys.js";

const OPS = ["add", "le", "expand", "exp", "reciprocal", "relu", "round", "TIDx"];

function typing(word, start = 0) {
  let place = start;
  for (let length = 1; length <= word.length; length++) {
    const found = typedMatch(OPS, word.slice(0, length), place);
    if (found >= 0) place = found;
  }
  return OPS[place];
}

test("typing a whole label picks it, from wherever the menu stands", () => {
  for (const op of OPS) for (const start of OPS.keys()) assert.equal(typing(op.toLowerCase(), start), op);
});

test("one letter goes round the labels that start with it", () => {
  assert.deepEqual(
    ["r", "rr", "rrr", "rrrr"].map((word) => typing(word)),
    ["reciprocal", "relu", "round", "reciprocal"],
  );
});

test("letters that match nothing leave the choice", () => assert.equal(typing("relx"), "relu"));
