// Panning and zooming. The view stands still, unless a picture that it fitted would no longer be whole.
import { contain, gather, nudge, recall } from "./geometry.js";

const [SIDE, END] = [18, 8]; // the margins to the left and right, and above and below
const DRAG_THRESHOLD = 4;
const LARGE_RESIZE = 120;

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  content = { width: 0, height: 0 };
  room = { width: 0, height: 0, top: 0 }; // kept, since asking the frame would make the browser lay the page out
  isFitted = true; // until the user takes over
  mayShrink = false; // after Fit
  isPlaced = false;
  wasWhole = false;

  /**
   * @param {() => void} onMove is called after every change of view
   * @param {(factor: number, x: number, y: number) => void} onZoom is called for a pinch, or Ctrl and the wheel
   */
  constructor(frame, world, onMove, onZoom) {
    this.frame = frame;
    this.world = world;
    this.onMove = onMove;
    this.onZoom = onZoom;
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  /** The largest picture that the frame shows whole. */
  get capacity() {
    return /** @type {[number, number]} */ ([this.room.width - 2 * SIDE, this.room.height - 2 * END]);
  }

  /**
   * Takes in a new picture or a new frame size, and keeps the box `focus` in sight.
   * @param {Py.Drawing} content
   */
  settle(content, focus = null, isRearranged = false) {
    this.content = content;
    const { clientWidth: width, clientHeight: height } = this.frame;
    if (!width || !height) return;
    const isResized = Math.max(Math.abs(width - this.room.width), Math.abs(height - this.room.height)) > LARGE_RESIZE;
    // A strip that opens above the frame covers the picture, and does not push it down.
    const top = this.frame.getBoundingClientRect().top - this.frame.closest(".wb-view").getBoundingClientRect().top;
    if (this.isPlaced) this.y -= top - this.room.top;
    this.room = { width, height, top };
    const fitting = Math.min(this.capacity[0] / content.width, this.capacity[1] / content.height, 1);
    if (content.detail !== "names") this.scale = Math.max(this.scale, 1);
    else if (this.mayShrink) this.scale = fitting;
    if (focus && !this.isPlaced) this.#centre(focus);
    const isCut = (this.wasWhole || fitting === 1) && !this.#showsAll();
    const isLoose = !this.isPlaced || isRearranged || (this.isFitted && (isCut || isResized));
    // Following one card through a leap, such as an automatic schedule, can leave the frame nearly empty.
    const place = isLoose ? contain : this.isFitted ? recall : (start) => start;
    this.x = place(this.x, content.width * this.scale, width, SIDE);
    this.y = place(this.y, content.height * this.scale, height, END);
    if (focus) this.#nudge(focus);
    this.isPlaced = content.cards.length > 0;
    this.#apply();
  }

  /** The next picture has nothing to do with the last. */
  restart(mayShrink = false) {
    Object.assign(this, { x: 0, y: 0, scale: 1, isPlaced: false, isFitted: true, mayShrink });
  }

  /** Keeps the middle of a card's top edge where it was on the screen. */
  follow(before, after) {
    this.x += (before.x + before.width / 2 - after.x - after.width / 2) * this.scale;
    this.y += (before.y - after.y) * this.scale;
  }

  /** Brings the first of `boxes` into view, legibly, and as many of the others as fit beside it. */
  show(boxes) {
    if (!boxes.length || !this.isPlaced) return;
    const wasFar = this.scale < 1;
    this.scale = Math.max(this.scale, 1);
    this.mayShrink &&= !wasFar;
    const box = gather(boxes, { width: this.room.width / this.scale, height: this.room.height / this.scale });
    if (wasFar) this.#centre(box);
    this.#nudge(box);
    this.#apply();
  }

  /** The box of an element of the picture. */
  boxOf(element) {
    const [{ left, top, width, height }, frame] = [element, this.frame].map((each) => each.getBoundingClientRect());
    const [x, y] = [left - frame.left - this.x, top - frame.top - this.y].map((length) => length / this.scale);
    return { x, y, width: width / this.scale, height: height / this.scale };
  }

  /** The point of the frame at `x` and `y` stands still. */
  scaleTo(scale, x, y) {
    const ratio = scale / this.scale;
    this.scale = scale;
    this.pan((this.x - x) * (ratio - 1), (this.y - y) * (ratio - 1));
  }

  pan(dx, dy) {
    this.isFitted = this.mayShrink = false;
    this.x += dx;
    this.y += dy;
    this.#apply();
  }

  /** How far the middle of `box` is from a point of the frame. */
  distance(box, x, y) {
    const { left, top, right, bottom } = this.#onScreen(box);
    return Math.hypot((left + right) / 2 - x, (top + bottom) / 2 - y);
  }

  /** An arrow towards `box` if it is more than `slack` pixels outside the frame, and otherwise "". */
  bearing(box, slack = 0) {
    const { left, top, right, bottom } = this.#onScreen(box);
    if (bottom <= -slack || top >= this.room.height + slack) return bottom <= -slack ? "↑" : "↓";
    return right <= -slack ? "←" : left >= this.room.width + slack ? "→" : "";
  }

  sees(box, slack = 0) {
    return !this.bearing(box, slack);
  }

  /** Whether all of `box` is in the frame. */
  holds(box) {
    const { left, top, right, bottom } = this.#onScreen(box);
    return Math.min(left, top, this.room.width - right, this.room.height - bottom) >= 0;
  }

  #onScreen({ x, y, width, height }) {
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    return { left, top, right: left + width * this.scale, bottom: top + height * this.scale };
  }

  #nudge(box) {
    const { left, top, right, bottom } = this.#onScreen(box);
    this.x += nudge(left, right - left, this.room.width, SIDE);
    this.y += nudge(top, bottom - top, this.room.height, SIDE);
  }

  #centre(box) {
    this.x = this.room.width / 2 - (box.x + box.width / 2) * this.scale;
    this.y = this.room.height / 2 - (box.y + box.height / 2) * this.scale;
  }

  #apply() {
    this.wasWhole = this.#showsAll();
    this.world.setAttribute("transform", `translate(${Math.round(this.x)},${Math.round(this.y)}) scale(${this.scale})`);
    this.onMove();
  }

  #drag(down) {
    if (down.button !== 0) return;
    let last = down;
    const listening = new AbortController();
    const move = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === down && Math.hypot(dx, dy) < DRAG_THRESHOLD) return;
      // Capturing also sends the click to the frame, so a drag selects nothing.
      this.frame.setPointerCapture(down.pointerId);
      last = event;
      this.pan(dx, dy);
    };
    window.addEventListener("pointermove", move, { signal: listening.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      window.addEventListener(end, () => listening.abort(), { signal: listening.signal });
    }
  }

  #wheel(event) {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.frame.getBoundingClientRect();
      const amount = Math.max(-40, Math.min(40, event.deltaY * unit));
      if (amount) this.onZoom(Math.exp(-amount / 150), event.clientX - left, event.clientY - top);
    } else if (this.frame.matches(":focus, :popover-open *") && !this.#showsAll()) {
      this.pan(-event.deltaX * unit, -event.deltaY * unit);
    } else {
      return; // the user is scrolling the notebook
    }
    event.preventDefault();
  }

  #showsAll() {
    return this.holds({ ...this.content, x: 0, y: 0 });
  }
}
