// A map of one tensor: which thread touches each element, and when.
import { fill, h } from "../base/dom.js";
import { cellSentence, rampColour, touchesUntil } from "./touches.js";

const SHADED_BY = { fault: "the fault", thread: "thread", block: "block", moment: "time", count: "number of touches" };
const LABELS = { left: 44, top: 15 };
const FOOT = 24; // the height of the line under the map, which covers its last rows
const SMALLEST_NUMBERED = 19;
const PLAYING_MS = 5000;
// They read on both themes, since a canvas does not follow them.
const MARKS = { writer: "#e8740c", reader: "#2b8cf0", crossing: "#e5173f" };

export class ThreadMap {
  writes = true;
  corner = []; // until the user turns a page, Python chooses it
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
    this.fault = h("p.crossing", { role: "status" });
    this.shown = h(".map-body", {}, this.reading, this.canvas, h(".map-foot", {}, this.scale, this.paging));
    const strip = h(".strip.map-controls", {}, this.tensors, this.side, this.shade, this.play, this.slider);
    this.element = h(".threads", {}, h(".map-head", {}, strip, this.fault), this.shown, this.remarks);
    new ResizeObserver(() => this.element.clientWidth !== this.drawnWidth && this.#draw()).observe(this.element);
  }

  /** What Python is to be asked for. */
  get wanted() {
    return [this.tensor, Number(this.writes), ...this.corner];
  }

  select({ tensor, tensors }, inputs) {
    if (tensor !== this.tensor) {
      this.tensor = tensor;
      this.corner = [];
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
    if (!map) this.slider.disabled = this.play.disabled = true;
    this.#showCrossing(map?.crossing);
    if (map === this.map) return;
    this.#stop();
    [this.map, this.pointed] = [map, null];
    if (!map) return;
    this.slider.max = String(map.moments.length - 1);
    this.slider.value = this.slider.max;
    const varying = ["thread", "block"].find((key) => map[key].some((value) => value !== map[key][0]));
    if (!this.shade.matches(":focus") && !map[this.shade.value]?.some((value, _, all) => value !== all[0]))
      this.shade.value = varying ?? "moment";
    if (map.crossing) this.shade.value = "fault";
    this.isRevealed = false;
    this.#showPaging();
    this.#draw();
  }

  /** @param {Py.Crossing} [crossing] */
  #showCrossing(crossing) {
    this.shade.options[0].hidden = this.fault.hidden = !crossing;
    if (!crossing) return;
    const key = (mark, text) => h("b", { style: `--wb-mark: ${MARKS[mark]}` }, text);
    const { element, writer, reader } = crossing;
    const [written, read] = [key("writer", `written at ${writer.name}`), key("reader", `read at ${reader.name}`)];
    fill(
      this.fault,
      key("crossing", `${this.name}[${element.join(", ")}]`),
      " is ",
      written,
      " and ",
      read,
      ", with no sync.",
    );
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

  #draw() {
    if (!this.map || !this.element.clientWidth) return;
    const { map, canvas } = this;
    this.slider.disabled = this.play.disabled = map.moments.length < 2 || this.shade.value === "fault";
    const { width, height } = map.window;
    this.drawnWidth = this.element.clientWidth;
    const side = (this.cellSize = Math.max(3, Math.min(24, Math.floor((this.drawnWidth - LABELS.left - 28) / width))));
    const [across, down] = [LABELS.left + side * width + 4, LABELS.top + side * height + 4];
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
    pen.font = "11px Helvetica, Arial, sans-serif";
    const touches = touchesUntil(map, Number(this.slider.value));
    if (this.shade.value === "fault") this.#paintBothThreads(pen);
    else this.#paintCells(pen, touches);
    if (map.crossing?.cell != null) this.#ringCrossing(pen);
    this.#paintRulers(pen);
    canvas.ariaLabel = this.reading.textContent = this.#reading(touches[this.pointed]);
  }

  #cornerOf(cell) {
    const { width } = this.map.window;
    return [(cell % width) * this.cellSize, Math.floor(cell / width) * this.cellSize];
  }

  /** All that the writer writes and all that the reader reads. They meet where the sync is missing. */
  #paintBothThreads(pen) {
    const { crossing, window } = this.map;
    const side = this.cellSize;
    const [written, read] = [crossing.writer, crossing.reader].map(({ cells }) => new Set([...cells, crossing.cell]));
    pen.textAlign = "center";
    for (let cell = 0; cell < window.width * window.height; cell++) {
      const [x, y] = this.#cornerOf(cell);
      const letters = `${written.has(cell) ? "W" : ""}${read.has(cell) ? "R" : ""}`;
      pen.fillStyle = { W: MARKS.writer, R: MARKS.reader, WR: MARKS.crossing }[letters] ?? "#8088961f";
      pen.fillRect(x, y, side - Number(side > 5), side - Number(side > 3));
      pen.fillStyle = "#ffffff";
      if (side >= 6 + 7 * letters.length) pen.fillText(letters, x + side / 2 - 0.5, y + side / 2 + 3.5);
    }
    fill(this.scale, "W: the writer's elements. R: the reader's.");
  }

  /** The first time, it is also scrolled into sight. */
  #ringCrossing(pen) {
    const [x, y] = this.#cornerOf(this.map.crossing.cell);
    const side = this.cellSize;
    Object.assign(pen, { globalAlpha: 1, strokeStyle: MARKS.crossing, lineWidth: 2 });
    pen.strokeRect(x - 2.5, y - 2.5, side + 4, side + 4);
    if (this.isRevealed) return;
    this.isRevealed = true;
    const pane = this.element.parentElement;
    const below = this.canvas.getBoundingClientRect().top + LABELS.top + y + side - pane.getBoundingClientRect().bottom;
    pane.scrollTop += pane.scrollTop || below > -FOOT ? below + 2 * FOOT : 0;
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
      const [x, y] = this.#cornerOf(cell);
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
    if (!events && this.shade.value === "fault") return "Point at an element to see which threads access it.";
    if (!events) return map.moments.length ? `Moment ${now + 1} of ${map.moments.length}: ${map.moments[now]}` : "";
    return cellSentence(map, { name: this.name, writes: this.writes, cell: this.pointed, events });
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
