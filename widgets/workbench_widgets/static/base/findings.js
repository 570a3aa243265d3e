// A finding: a sentence, with its fixes as buttons. Pointing at it outlines its culprits in the picture.
import { h } from "./dom.js";

/** Pairs of a label and a sentence. */
export function points(pairs) {
  return h(
    "ul.points",
    {},
    pairs.map(([label, text]) => h("li", {}, h("b", {}, label), " ", text)),
  );
}

/** Whatever is said of a paste that stopped is about the lines before the stop alone. */
export function stopNotice(stopped, bench) {
  return stopped && finding({ tone: "error", text: stopped, fixes: [] }, bench);
}

/**
 * @param {Partial<Py.Finding>} data
 * @param {Bench} bench
 */
export function finding(data, bench, ...extras) {
  const fixes = data.fixes.map(({ code, offer }) =>
    h(
      "button.fix",
      { title: "Take this step", disabled: data.step !== bench.step, onclick: () => bench.send("fix", { offer }) },
      code.replaceAll("); ", ")\n"),
    ),
  );
  return h(
    ".finding",
    {
      "data-tone": data.tone,
      role: data.tone === "error" && "alert",
      onpointerenter: () => bench.blame(data),
      onpointerleave: () => bench.blame(null),
    },
    extras,
    data.title && h("b", {}, data.title),
    h("p", {}, data.text),
    data.points?.length > 0 && points(data.points),
    fixes.length > 0 && h(".fixes", {}, fixes),
  );
}
