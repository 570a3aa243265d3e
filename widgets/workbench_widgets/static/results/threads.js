// A map of one tensor: which thread touches each element, and when.
import { fill, h } from "../base/dom.js";

const SHADED_BY = { thread: "thread", block: "block", moment: "time", count: "number of touches" };
// From dark to light, so that the order shows without the hues.
const RAMP = [
  [68, 28, 112],
  [52, 96, 156],
  [30, 150, 140],
  [110, 200, 90],
  [248, 226, 60],
];
const LABELS = { left: 40, top: 14 };
const SMALLEST_NUMBERED = 19;
const PLAYING_MS = 5000;

export class ThreadMap {
  writes = true;
  corner = [0, 0];
  pointed = null;
  cellSize = 0;
  /** @type {Py.Touches} */
  map;

  /** `onChange` is called when another map is wanted. */
  constructor(onChange, onSelect) {
    this.want = (changes) => {
      Object.assign(this, changes);
      onChange();
    };
    this.tensors = h("select", { "aria-label": "Mapped tensor", onchange: () => onSelect(Number(this.tensors.value)) });
    this.side = h("select", {
      "aria-label": "Writes or reads",
      onchange: () => this.want({ writes: this.side.value === "writes" }),
    });
    fill(
      this.side,
      ["writes", "reads"].map((side) => h("option", { value: side }, side)),
    );
    this.shade = h("select", { "aria-label": "Shade by", onchange: () => this.#draw() });
    fill(
      this.shade,
      Object.entries(SHADED_BY).map(([value, label]) => h("option", { value }, `by ${label}`)),
    );
    this.play = h("button.toggle", { onclick: () => this.#toggle() }, "Play");
    this.slider = h("input", { type: "range", min: 0, "aria-label": "Time", oninput: () => this.#draw() });
    this.canvas = h("canvas.map", {
      role: "img",
      onpointermove: (event) => this.#point(event),
      onpointerleave: () => this.#point(),
    });
    this.reading = h("p.reading", { role: "status" });
    this.scale = h(".shades");
    this.paging = h(".paging");
    this.remarks = h(".map-remarks");
    this.shown = h(".map-body", {}, this.reading, this.canvas, h(".map-foot", {}, this.scale, this.paging));
    const strip = h(".strip.map-controls", {}, this.tensors, this.side, this.shade, this.play, this.slider);
    this.element = h(".threads", {}, strip, this.shown, this.remarks);
    new ResizeObserver(() => this.element.clientWidth !== this.drawnWidth && this.#draw()).observe(this.element);
  }

  /** What Python is to be asked for. */
  get wanted() {
    return [this.tensor, Number(this.writes), ...this.corner];
  }

  select({ tensor, tensors }, inputs) {
    if (tensor !== this.tensor) {
      this.tensor = tensor;
      this.corner = [0, 0];
      this.writes = !inputs.includes(tensor);
    }
    this.side.value = this.writes ? "writes" : "reads";
    this.name = new Map(tensors).get(tensor);
    fill(
      this.tensors,
      tensors.map(([id, name]) => h("option", { value: id, selected: id === tensor }, name)),
    );
  }

  /** With no map, one of the `remarks` says why. */
  show(map, remarks) {
    const isEmpty = !map?.moments.length;
    const none = map && isEmpty && `No thread ${this.side.value} this part of ${this.name}.`;
    fill(
      this.remarks,
      [none, ...(map?.notes ?? []), ...remarks].map((note) => note && h("p.hint", {}, note)),
    );
    this.shown.hidden = !map;
    this.slider.disabled = this.play.disabled = isEmpty || map.moments.length < 2;
    if (map === this.map) return;
    this.#stop();
    [this.map, this.pointed] = [map, null];
    if (!map) return;
    this.slider.max = String(map.moments.length - 1);
    this.slider.value = this.slider.max;
    const varying = ["thread", "block"].find((key) => map[key].some((value) => value !== map[key][0]));
    if (!this.shade.matches(":focus") && !map[this.shade.value]?.some((value, _, all) => value !== all[0]))
      this.shade.value = varying ?? "moment";
    this.#showPaging();
    this.#draw();
  }

  #showPaging() {
    const { rows, columns, top, left, height, width } = this.map.window;
    const move = (label, title, corner, isPossible) =>
      h(
        "button.quiet",
        { title, "aria-label": title, disabled: !isPossible, onclick: () => this.want({ corner }) },
        label,
      );
    const whole = `${this.name}[${this.map.shape.join(", ")}]`;
    if (height === rows && width === columns) return fill(this.paging, `All of ${whole}`);
    fill(
      this.paging,
      `${height} × ${width} of ${whole}`,
      move("←", "Earlier columns", [top, Math.max(left - Math.max(width, this.stride?.[1] ?? 0), 0)], left > 0),
      move("→", "Later columns", [top, left + width], left + width < columns),
      move("↑", "Earlier rows", [Math.max(top - Math.max(height, this.stride?.[0] ?? 0), 0), left], top > 0),
      move("↓", "Later rows", [top + height, left], top + height < rows),
    );
    if (!top && !left) this.stride = [height, width];
  }

  #toggle() {
    if (this.playing) return this.#stop();
    const last = Number(this.slider.max);
    const stride = Math.ceil(last / (PLAYING_MS / 50));
    if (Number(this.slider.value) === last) this.slider.value = "0";
    this.play.textContent = "Pause";
    this.playing = setInterval(
      () => {
        this.slider.value = String(Number(this.slider.value) + stride);
        if (Number(this.slider.value) === last || !this.element.isConnected) this.#stop();
        this.#draw();
      },
      Math.min(600, (PLAYING_MS * stride) / last),
    );
    this.#draw();
  }

  #stop() {
    clearInterval(this.playing);
    this.playing = null;
    this.play.textContent = "Play";
  }

  /** For each cell, its touches so far. */
  #touches() {
    const { cell, moment, window } = this.map;
    const touches = Array.from({ length: window.width * window.height }, () => []);
    const now = Number(this.slider.value);
    for (let event = 0; event < cell.length && moment[event] <= now; event++) touches[cell[event]].push(event);
    return touches;
  }

  #draw() {
    if (!this.map || !this.element.clientWidth) return;
    const { map, canvas } = this;
    const { width, height } = map.window;
    this.drawnWidth = this.element.clientWidth;
    const side = (this.cellSize = Math.max(3, Math.min(24, Math.floor((this.drawnWidth - LABELS.left - 28) / width))));
    const [across, down] = [LABELS.left + side * width + 2, LABELS.top + side * height + 2];
    Object.assign(canvas, { width: across * devicePixelRatio, height: down * devicePixelRatio });
    Object.assign(canvas.style, { width: `${across}px`, height: `${down}px` });
    const pen = canvas.getContext("2d");
    pen.setTransform(
      devicePixelRatio,
      0,
      0,
      devicePixelRatio,
      LABELS.left * devicePixelRatio,
      LABELS.top * devicePixelRatio,
    );
    pen.font = "10px Helvetica, Arial, sans-serif";
    const touches = this.#touches();
    this.#paintCells(pen, touches);
    this.#paintRulers(pen);
    canvas.ariaLabel = this.reading.textContent = this.#reading(touches[this.pointed]);
  }

  #paintCells(pen, touches) {
    const { map, cellSize: side } = this;
    const key = this.shade.value;
    const shadeOf = (events) => (key === "count" ? events.length : map[key][events.at(-1)] + Number(key === "moment"));
    const all =
      key === "count"
        ? touches.map((events) => events.length || 1)
        : map[key].map((value) => value + Number(key === "moment"));
    const [least, most] = [all.reduce((a, b) => Math.min(a, b), all[0] ?? 0), all.reduce((a, b) => Math.max(a, b), 0)];
    const now = Number(this.slider.value);
    const followed = touches[this.pointed]?.at(-1);
    const isFollowed = (event) =>
      map.thread[event] === map.thread[followed] && map.block[event] === map.block[followed];
    const isAtEnd = now === Number(this.slider.max);
    const gap = side > 5 ? 1 : 0;
    pen.textAlign = "center";
    touches.forEach((events, cell) => {
      const [x, y] = [(cell % map.window.width) * side, Math.floor(cell / map.window.width) * side];
      const share = events.length ? (shadeOf(events) - least) / (most - least || 1) : null;
      const isStrong = followed === undefined ? isAtEnd || map.moment[events.at(-1)] === now : events.some(isFollowed);
      pen.globalAlpha = share === null ? 0.12 : isStrong ? 1 : 0.3;
      pen.fillStyle = share === null ? "#808896" : rampColour(share);
      pen.fillRect(x, y, side - gap, side - Number(side > 3));
      if (share === null || side < SMALLEST_NUMBERED) return;
      pen.globalAlpha = 1;
      pen.fillStyle = !isStrong ? "#808896" : share < 0.6 ? "#ffffff" : "#1c2330";
      pen.fillText(shadeOf(events), x + side / 2 - 0.5, y + side / 2 + 3, side - 3);
    });
    const ramp = h("span.ramp", {
      style: `background: linear-gradient(90deg, ${[0, 0.25, 0.5, 0.75, 1].map(rampColour)})`,
    });
    fill(this.scale, `${SHADED_BY[key]} ${least}`, most > least && [ramp, String(most)]);
  }

  /** In a grey that reads on both themes, since a canvas does not follow them. */
  #paintRulers(pen) {
    const { top, left, height, width, columns } = this.map.window;
    const isWrapped = this.map.shape.filter((size) => size > 1).length < 2;
    const every = (room) => 2 ** Math.max(0, Math.ceil(Math.log2(room / this.cellSize)));
    Object.assign(pen, { globalAlpha: 1, fillStyle: "#7d8694", textAlign: "left" });
    for (let x = 0; x < width; x += every(this.cellSize < 24 ? 30 : 24))
      pen.fillText(left + x, x * this.cellSize + 1, -4);
    pen.textAlign = "right";
    for (let y = 0; y < height; y += every(14)) {
      pen.fillText(
        (top + y) * (isWrapped ? columns : 1),
        -4,
        y * this.cellSize + Math.max(7, this.cellSize / 2 + 3),
        LABELS.left - 4,
      );
    }
  }

  #reading(events) {
    const { map } = this;
    const now = Number(this.slider.value);
    if (!events) return map.moments.length ? `Moment ${now + 1} of ${map.moments.length}: ${map.moments[now]}` : "";
    const { top, left, width, columns } = map.window;
    const number = (top + Math.floor(this.pointed / width)) * columns + left + (this.pointed % width);
    if (number >= map.shape.reduce((a, b) => a * b, 1)) return "Past the end";
    const element = `${this.name}[${digitsOf(number, map.shape.toReversed()).reverse().join(", ")}]`;
    if (!events.length) return `${element} is untouched so far`;
    const last = events.at(-1);
    const [, grid, block] = map.launches[map.access[last]];
    const place = (index, sizes) => (sizes[1] * sizes[2] > 1 ? `(${digitsOf(index, sizes).join(", ")})` : index);
    const who = `block ${place(map.block[last], grid)}, thread ${place(map.thread[last], block)}`;
    const verb = this.writes ? "written" : "read";
    return `${element} is ${verb} ${events.length > 1 ? `${events.length} times, last ` : ""}by ${who}, ${map.moments[map.moment[last]]}`;
  }

  #point(event) {
    const { width, height } = this.map?.window ?? {};
    const [x, y] = [event?.offsetX - LABELS.left, event?.offsetY - LABELS.top].map((at) =>
      Math.floor(at / this.cellSize),
    );
    const pointed = x >= 0 && y >= 0 && x < width && y < height ? y * width + x : null;
    if (pointed === this.pointed) return;
    this.pointed = pointed;
    this.#draw();
  }
}

function rampColour(share) {
  const at = share * (RAMP.length - 1);
  const [low, high] = [RAMP[Math.floor(at)], RAMP[Math.ceil(at)]];
  return `rgb(${low.map((value, channel) => Math.round(value + (high[channel] - value) * (at % 1))).join(" ")})`;
}

/** The digits of `number`, the fastest first. */
function digitsOf(number, sizes) {
  return sizes.map((size) => {
    const digit = number % size;
    number = Math.floor(number / size);
    return digit;
  });
}
