// A text area with line numbers. Only the numbers in view are drawn, so a long log costs nothing.
import { h } from "../base/dom.js";

const LINE_PX = 18; // as in the style sheet
const MOST_IN_VIEW = 100;

function lineCount(text) {
  let count = 1;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}

/** The box, and the text area in it. */
export function codeBox(value, placeholder, set) {
  const numbers = h(".numbers", { "aria-hidden": "true" });
  const area = h("textarea", { placeholder, spellcheck: "false", wrap: "off" }, value);
  const box = h(".code-box", {}, numbers, area);
  let count = lineCount(value);
  const draw = () => {
    const above = Math.floor(area.scrollTop / LINE_PX);
    const length = Math.min(MOST_IN_VIEW, count - above);
    numbers.textContent = Array.from({ length }, (_, row) => above + row + 1).join("\n");
    numbers.style.translate = `0 ${above * LINE_PX - area.scrollTop}px`;
    box.style.setProperty("--wb-digits", String(Math.max(String(count).length, 3)));
  };
  area.onscroll = draw;
  area.oninput = () => {
    count = lineCount(area.value);
    draw();
    set(area.value);
  };
  draw();
  return { box, area };
}

/** Puts the caret at the end of a line, counted from 1, and that line in the middle of the box. */
export function goToLine(area, line) {
  const end = area.value.split("\n", line).join("\n").length;
  area.focus({ preventScroll: true });
  area.setSelectionRange(end, end);
  area.scrollTo(0, line * LINE_PX - area.clientHeight / 2);
}
