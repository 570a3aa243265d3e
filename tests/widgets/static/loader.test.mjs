import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import test from "node:test";
import { link } from "../../../widgets/workbench_widgets/static/loader.js";

const toUrl = (source) => `data:text/javascript;base64,${Buffer.from(source).toString("base64")}`;
const load = (sources) => import(link(sources, "main.js", toUrl).get("main.js"));

test("each module has its own names, and one that is imported twice runs once", async () => {
  const main = await load({
    "main.js": 'import { a } from "./x/a.js";\nimport {\n  b as c,\n} from "./b.js";\nexport const all = [a, c];',
    "x/a.js": 'import { next } from "../count.js";\nconst name = "a";\nexport const a = name + next();',
    "b.js": 'import { next } from "./count.js";\nconst name = "b";\nexport const b = name + next();',
    "count.js": "let count = 0;\nexport const next = () => ++count;",
  });
  assert.deepEqual(main.all, ["a1", "b2"]);
});

test("a missing module and a cycle are named", () => {
  const main = 'import { a } from "./a.js";';
  assert.throws(() => load({ "main.js": main }), /no such module: main.js → a.js/);
  assert.throws(() => load({ "main.js": main, "a.js": 'export { b } from "./main.js";' }), /main.js → a.js → main.js/);
});

test("all of the widget's modules are reached, and no import of a file is left", () => {
  const folder = new URL("../../../widgets/workbench_widgets/static/", import.meta.url);
  const paths = readdirSync(folder, { recursive: true }).filter((path) => /(?<!^loader)\.js$/.test(path));
  const sources = Object.fromEntries(paths.map((path) => [path, readFileSync(new URL(path, folder), "utf8")]));
  const urls = link(sources, "main.js", (source) => {
    assert.doesNotMatch(source, /(\bfrom |^import )"\./m);
    return "linked";
  });
  assert.deepEqual([...urls.keys()].sort(), paths.sort());
});
