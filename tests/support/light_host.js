// The browser's half of light_host.py: just enough of a widget manager to show a workbench.

const ICONS = { "fast-backward": "|◀", "step-backward": "◀", "step-forward": "▶", "fast-forward": "▶|" };
const socket = new WebSocket(`ws://${location.host}/comm`);
const models = new Map();

class Model {
  listeners = [];
  widget_manager = { get_model: async (id) => models.get(id) };

  constructor(id, attributes) {
    this.model_id = id;
    this.attributes = attributes;
  }

  get(name) {
    return this.attributes[name];
  }

  on(event, listener) {
    this.listeners.push([event, listener]);
  }

  off(event, listener) {
    this.listeners = this.listeners.filter((pair) => pair[0] !== event || pair[1] !== listener);
  }

  trigger(event, ...details) {
    for (const [heard, listener] of this.listeners) if (heard === event) listener(...details);
  }

  /** As in Backbone, a value that is equal to the old one is no change. */
  update(state) {
    const isChanged = Object.keys(state).some((name) => JSON.stringify(state[name]) !== JSON.stringify(this.get(name)));
    Object.assign(this.attributes, state);
    if (isChanged) this.trigger("change");
  }

  save(state) {
    this.update(state);
    socket.send(JSON.stringify([this.model_id, { method: "update", state, buffer_paths: [] }, []]));
  }

  send(content, _callbacks, buffers = []) {
    const encoded = buffers.map((buffer) =>
      btoa(Array.from(new Uint8Array(buffer), (x) => String.fromCharCode(x)).join("")),
    );
    socket.send(JSON.stringify([this.model_id, { method: "custom", content }, encoded]));
  }

  /** Calls `show` now, and at each change. */
  watch(show) {
    this.on("change", () => show(this.attributes));
    show(this.attributes);
  }
}

const modelOf = (reference) => models.get(reference.replace("IPY_MODEL_", ""));
const make = (tag, className = "", properties = {}) =>
  Object.assign(document.createElement(tag), { className, ...properties });

function box(model, className) {
  const element = make("div", className);
  element.append(...model.get("children").map((child) => render(modelOf(child))));
  return element;
}

const VIEWS = {
  VBoxView: (model) => box(model, "widget-vbox"),
  HBoxView: (model) => box(model, "widget-hbox"),
  ButtonView(model) {
    const button = make("button", "jupyter-button", { onclick: () => model.send({ event: "click" }) });
    model.watch(({ description, icon, disabled }) =>
      Object.assign(button, { textContent: description || (ICONS[icon] ?? icon), disabled }),
    );
    return button;
  },
  IntSliderView(model) {
    const slider = make("input", "widget-slider", {
      type: "range",
      oninput: () => model.save({ value: Number(slider.value) }),
    });
    model.watch(({ max, value }) => Object.assign(slider, { max, value }));
    return slider;
  },
  DropdownView(model) {
    const select = make("select", "", { onchange: () => model.save({ index: select.selectedIndex }) });
    select.append(...model.get("_options_labels").map((label) => new Option(label)));
    model.watch(({ index }) => (select.selectedIndex = index));
    const label = make("label", "widget-dropdown");
    label.append(make("span", "widget-label", { textContent: model.get("description") }), select);
    return label;
  },
  AnyView(model) {
    const el = make("div");
    document.head.append(make("style", "", { textContent: model.get("_css") }));
    const url = URL.createObjectURL(new Blob([model.get("_esm")], { type: "text/javascript" }));
    import(url).then((module) => module.default.render({ model, el }));
    return el;
  },
};

function render(model) {
  const element = VIEWS[model.get("_view_name")](model);
  element.classList.add(...model.get("_dom_classes"));
  if (model.get("tooltip")) element.title = model.get("tooltip");
  modelOf(model.get("layout")).watch(({ display }) => (element.style.display = display ?? ""));
  return element;
}

socket.onmessage = (message) => {
  const { root, states, id, data, buffers } = JSON.parse(message.data);
  if (root) {
    for (const [id, state] of Object.entries(states)) models.set(id, new Model(id, state));
    document.body.append(render(models.get(root)));
  } else if (data.method === "update") {
    models.get(id)?.update(data.state);
  } else if (data.method === "custom") {
    const decoded = buffers.map((text) => new DataView(Uint8Array.from(atob(text), (x) => x.charCodeAt(0)).buffer));
    models.get(id)?.trigger("msg:custom", data.content, decoded);
  }
};
