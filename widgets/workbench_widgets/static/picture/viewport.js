// Panning and zooming. The view stands still, unless a picture that it fitted would no longer be whole.

const MARGIN = 18;
const SMALLEST_LEGIBLE = 0.6;
const DRAG_THRESHOLD = 4;
const LARGE_RESIZE = 120;
const FARTHEST_ASTRAY = 1 / 3; // of the frame

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  content = { width: 0, height: 0 };
  room = { width: 0, height: 0, top: 0 }; // kept, since asking the frame would make the browser lay the page out
  fittedFloor = SMALLEST_LEGIBLE; // null once the user has taken over
  isPlaced = false;
  wasWhole = false;

  /** `onMove` is called after every change of view. */
  constructor(frame, world, onMove) {
    this.frame = frame;
    this.world = world;
    this.onMove = onMove;
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  /** Takes in a new picture or a new frame size, and keeps the box `focus` in sight. */
  settle(content, focus, hasOtherCards = false) {
    this.content = content;
    const { clientWidth: width, clientHeight: height } = this.frame;
    if (!width || !height) return;
    const isResized = Math.max(Math.abs(width - this.room.width), Math.abs(height - this.room.height)) > LARGE_RESIZE;
    // A strip that opens above the frame covers the picture, and does not push it down.
    const top = this.frame.getBoundingClientRect().top - this.frame.closest(".wb-view").getBoundingClientRect().top;
    if (this.isPlaced) this.y -= top - this.room.top;
    this.room = { width, height, top };
    const isCut = this.wasWhole && !this.#showsAll();
    if (this.fittedFloor !== null && (!this.isPlaced || isCut || isResized || (hasOtherCards && this.wasWhole))) {
      const fitting = Math.min((width - 2 * MARGIN) / content.width, (height - 2 * MARGIN) / content.height);
      this.#scaleTo(Math.min(Math.max(fitting, this.fittedFloor), 1.1));
      if (focus && !this.isPlaced) this.#centre(focus);
      this.x = contain(this.x, content.width * this.scale, width);
      this.y = contain(this.y, content.height * this.scale, height);
    }
    // Following one card through a leap, such as an automatic schedule, can leave the frame nearly empty.
    if (this.fittedFloor !== null) {
      this.x = recall(this.x, content.width * this.scale, width);
      this.y = recall(this.y, content.height * this.scale, height);
    }
    if (focus) {
      this.x += nudge(this.x + focus.x * this.scale, focus.width * this.scale, width);
      this.y += nudge(this.y + focus.y * this.scale, focus.height * this.scale, height);
    }
    this.isPlaced = content.cards.length > 0;
    this.#apply();
  }

  /** The next picture has nothing to do with the last. */
  restart(floor = SMALLEST_LEGIBLE) {
    this.x = 0;
    this.y = 0;
    this.isPlaced = false;
    this.fittedFloor = floor;
  }

  /** Keeps the middle of a card's top edge where it was on the screen. */
  follow(before, after) {
    this.x += (before.x + before.width / 2 - after.x - after.width / 2) * this.scale;
    this.y += (before.y - after.y) * this.scale;
  }

  /** Makes `box` legible, and brings it to the middle unless all is in sight. */
  show(box) {
    if (this.scale >= SMALLEST_LEGIBLE && this.#showsAll()) return;
    this.scale = Math.max(this.scale, SMALLEST_LEGIBLE);
    this.#centre(box);
    this.pan(0, 0);
  }

  fit() {
    this.restart(0.005);
    this.settle(this.content);
  }

  zoom(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const ratio = Math.min(Math.max(this.scale * factor, 0.005), 4) / this.scale;
    this.scale *= ratio;
    this.pan((this.x - x) * (ratio - 1), (this.y - y) * (ratio - 1));
  }

  pan(dx, dy) {
    this.fittedFloor = null;
    this.x += dx;
    this.y += dy;
    this.#apply();
  }

  /** Whether `box` is within `slack` pixels of the frame. */
  sees(box, slack = 0) {
    const [left, top] = [this.x + box.x * this.scale, this.y + box.y * this.scale];
    return (
      left < this.room.width + slack &&
      top < this.room.height + slack &&
      left + box.width * this.scale > -slack &&
      top + box.height * this.scale > -slack
    );
  }

  /** Whether all of `box` is in the frame. */
  holds({ x, y, width, height }) {
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    return (
      Math.min(left, top, this.room.width - left - width * this.scale, this.room.height - top - height * this.scale) >=
      0
    );
  }

  #scaleTo(scale) {
    const [ratio, x, y] = [scale / this.scale, this.room.width / 2, this.room.height / 2];
    this.scale = scale;
    this.x = x + (this.x - x) * ratio;
    this.y = y + (this.y - y) * ratio;
  }

  #centre(box) {
    this.x = this.room.width / 2 - (box.x + box.width / 2) * this.scale;
    this.y = this.room.height / 2 - (box.y + box.height / 2) * this.scale;
  }

  #apply() {
    this.wasWhole = this.#showsAll();
    this.world.setAttribute("transform", `translate(${this.x},${this.y}) scale(${this.scale})`);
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
      this.zoom(Math.exp(-amount / 150), event.clientX - left, event.clientY - top);
    } else if (this.frame.matches(":focus") && !this.#showsAll()) {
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

/** Where content starts: centred if it fits the room, and otherwise with no gap at either end. */
function contain(start, length, room) {
  if (length <= room - 2 * MARGIN + 1) return (room - length) / 2;
  return Math.min(MARGIN, Math.max(start, room - MARGIN - length));
}

/** As `contain`, but only for content that has strayed far. */
function recall(start, length, room) {
  const contained = contain(start, length, room);
  return Math.abs(contained - start) > room * FARTHEST_ASTRAY ? contained : start;
}

/** The least shift that brings a stretch into the room. */
function nudge(start, length, room) {
  return Math.max(Math.min(0, room - MARGIN - start - length), MARGIN - start);
}
