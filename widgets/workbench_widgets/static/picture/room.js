// More room for the picture: dividers that can be dragged, and a workbench that fills the window.
import { h, svg } from "../base/dom.js";

const KEY_STEP = 24;
const LEAST_PICTURE = 160;
const GROW = '<path d="M1,5V1H5M9,1h4V5M13,9v4H9M5,13H1V9"/>';
const SHRINK = '<path d="M5,1V5H1M13,5H9V1M9,13V9h4M1,9H5v4"/>';

/**
 * A divider on the inner edge of `pane`. It sets the CSS variable `--wb-<name>` on the workbench's view.
 * The side pane is to its left, and shuts if it is made narrow. The drawer is under it.
 * @param {"side" | "drawer"} name
 * @param {HTMLElement} pane
 */
export function divider(name, pane) {
  const isSide = name === "side";
  const element = h(`.divider.${name}-divider`, {
    role: "separator",
    tabindex: 0,
    "aria-orientation": isSide ? "vertical" : "horizontal",
    "aria-label": `Resize the ${isSide ? "side pane" : "drawer"}`,
    title: "Drag to resize. A double click puts it back.",
  });
  const view = () => /** @type {HTMLElement} */ (element.closest(".wb-view"));
  const size = () => (isSide ? pane.offsetWidth : pane.offsetHeight);
  const resize = (wanted, least = isSide ? 260 : 80) => {
    const most = (isSide ? view().clientWidth - LEAST_PICTURE : view().clientHeight) - LEAST_PICTURE;
    const length = isSide && wanted < least / 2 ? 0 : Math.max(Math.min(wanted, most), least);
    view().style.setProperty(`--wb-${name}`, `${length}px`);
    pane.classList.toggle("is-shut", !length);
    element.ariaValueNow = String(length);
  };
  element.onpointerdown = (down) => {
    const from = size();
    element.setPointerCapture(down.pointerId);
    element.onpointermove = ({ clientX, clientY }) =>
      resize(from + (isSide ? clientX - down.clientX : down.clientY - clientY));
  };
  element.onlostpointercapture = () => (element.onpointermove = null);
  element.ondblclick = () => {
    view().style.removeProperty(`--wb-${name}`);
    pane.classList.remove("is-shut");
  };
  element.onkeydown = (event) => {
    const way = (isSide ? { ArrowLeft: -1, ArrowRight: 1 } : { ArrowDown: -1, ArrowUp: 1 })[event.key];
    if (!way) return;
    event.stopPropagation();
    event.preventDefault();
    const from = size();
    resize(from ? from + way * KEY_STEP : way * 260);
    if (size() === from && way < 0) resize(0);
  };
  return element;
}

/** As a popover, the workbench is lifted out of the notebook's panels, but stays where it is in the page. */
export class FullWindow {
  icon = svg("svg", "wb-icon", GROW);
  element = h(
    "button.quiet",
    { "aria-label": "Full window", title: "Fill the window (W)", onclick: () => this.toggle() },
    this.icon,
  );

  get #whole() {
    return /** @type {HTMLElement} */ (this.element.closest(".wb-workbench"));
  }

  get isOn() {
    return Boolean(this.#whole?.matches(":popover-open"));
  }

  toggle() {
    const wasOn = this.isOn;
    this.#whole.popover = wasOn ? null : "manual";
    if (!wasOn) this.#whole.showPopover();
    this.icon.innerHTML = wasOn ? GROW : SHRINK;
    this.element.ariaPressed = String(!wasOn);
    this.element.title = wasOn ? "Fill the window (W)" : "Back to the notebook (W or Esc)";
  }
}
