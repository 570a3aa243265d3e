// Small tools for building elements. Strings always become text nodes, never markup.

/**
 * `h("button.chip", {onclick}, "text")`. Attributes and children that are false or null are left out.
 * @type {<Selector extends string>(selector: Selector, attributes?: Record<string, any>, ...children: any[]) => ElementOf<Selector>}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.map((name) => `wb-${name}`));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return /** @type {any} */ (fill(element, children));
}

/** @type {<Parent extends Element>(element: Parent, ...children: any[]) => Parent} */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child));
  return element;
}

/** `markup` comes from workbench.draw, which escapes all text. */
export function svg(tag, className = "", markup = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.setAttribute("class", className);
  element.innerHTML = markup;
  return element;
}

/** @param {Py.Line} line */
export function code(line) {
  return h(
    "span.code",
    {},
    line.map(([style, text]) => (style ? h(`span.${style}`, {}, text) : text)),
  );
}

/** @param {Py.Line} line */
export function plain(line) {
  return line.map(([, text]) => text).join("");
}

/** Buttons for `labels`, a map from name to text. `show(name)` marks one as open. */
export function tabs(labels, onOpen) {
  const buttons = Object.entries(labels).map(([name, label]) =>
    h("button.tab", { role: "tab", "data-tab": name, onclick: () => onOpen(name) }, label),
  );
  const show = (name) => {
    for (const button of buttons) button.ariaSelected = String(button.dataset.tab === name);
  };
  return {
    element: h(".tabs", { role: "tablist" }, buttons),
    buttons: Object.fromEntries(buttons.map((button) => [button.dataset.tab, button])),
    show,
  };
}

export function copyButton(getText) {
  const button = h("button.quiet", {}, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(await getText());
      button.textContent = "Copied";
    } catch {
      button.textContent = "Not copied";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}

/** Gives `className` to exactly these of the elements under `root`. */
export function markOnly(root, className, elements) {
  const wanted = new Set(elements);
  for (const element of root.querySelectorAll(`.${className}`)) {
    if (!wanted.has(element)) element.classList.remove(className);
  }
  for (const element of wanted) element?.classList.add(className);
}

/** Unlike `scrollIntoView`, this leaves the notebook where it is. */
export function scrollWithin(pane, element) {
  if (!element) return;
  const margin = Math.min(40, pane.clientHeight / 4);
  const latest = element.offsetTop - margin;
  const earliest = element.offsetTop + element.offsetHeight + margin - pane.clientHeight;
  pane.scrollTop = Math.min(Math.max(pane.scrollTop, earliest), latest);
}
