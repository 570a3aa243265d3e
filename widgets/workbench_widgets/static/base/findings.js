// A finding: a sentence, with its fixes as buttons. Pointing at it outlines its culprits in the picture.
import { h } from "./dom.js";

const PRICING_AFTER_MS = 250; // someone who is stepping quickly should not wait for each state's fixes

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
  const offers = data.fixes.map((fix) => offer(fix, data.step, bench));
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
    waysOn(data, bench),
    offers.length > 0 && h(".fixes", {}, offers),
  );
}

/**
 * Its cost needs a kernel, so it is asked for once the fix has been in sight for a moment.
 * @param {Py.Fix} fix
 * @param {number} at the step at which it was offered
 * @param {Bench} bench
 */
function offer({ code, does, lacking, offer }, at, bench) {
  const onclick = () => bench.send("fix", { offer });
  const button = h(
    "button.fix",
    { title: "Take this step", disabled: at !== bench.step, onclick },
    code.replaceAll("); ", ")\n"),
  );
  const cost = h("span.fix-cost", { "aria-busy": "true" });
  const show = (text) => {
    cost.textContent = text;
    cost.ariaBusy = "false";
  };
  const price = () => {
    watcher.disconnect();
    if (button.isConnected) bench.ask("fix_cost", { offer }).then(show, ({ message }) => show(message));
  };
  const watcher = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && setTimeout(price, PRICING_AFTER_MS));
  watcher.observe(button);
  return h(".offer", {}, button, h("p", {}, does, " ", cost, " ", lacking && h("span.lacking", {}, lacking)));
}

/**
 * Buttons that lead elsewhere in the widget.
 * @param {Partial<Py.Finding>} data
 * @param {Bench} bench
 */
function waysOn({ crossed, examples, step }, bench) {
  const button = (label, onclick, disabled = false) => h("button.toggle", { onclick, disabled }, label);
  const example = (title) => button(`Open the ${title} example`, () => bench.slowly("example", { title }));
  const buttons = [
    crossed !== undefined &&
      button("Show both threads", () => bench.results.showCrossing(crossed), step !== bench.step),
    ...(examples?.map(example) ?? []),
    examples && button("See the gallery", () => bench.build.showGallery()),
  ].filter(Boolean);
  return buttons.length > 0 && h(".ways-on", {}, buttons);
}
