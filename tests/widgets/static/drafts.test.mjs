import assert from "node:assert/strict";
import test from "node:test";
import { Drafts } from "../../../widgets/workbench_widgets/static/forms/drafts.js";
import { carryOver } from "../../../widgets/workbench_widgets/static/forms/form.js";

const formWith = (kinds) => ({ fields: Object.entries(kinds).map(([name, kind]) => ({ name, kind })) });

test("a new selection drops what was chosen, and keeps what was typed", () => {
  const [drafts, form] = [new Drafts(), formWith({ axis: "one", factor: "text", y: "operand" })];
  drafts.of("split", form, { axis: 1, factor: "16", y: { number: "2" } });
  drafts.dropChoices();
  assert.deepEqual(Object.fromEntries(drafts.of("split", form)), { factor: "16", y: { number: "2" } });
});

test("another op keeps only the entries that its fields can hold", () => {
  const entered = new Map(Object.entries({ x: "t1", y: { number: "2" }, axes: "0", name: "out" }));
  const from = formWith({ x: "operand", y: "operand", axes: "text", name: "text" });
  carryOver(entered, from, formWith({ x: "tensor", y: "tensor", name: "text" }));
  assert.deepEqual(Object.fromEntries(entered), { x: "t1", name: "out" });
});
