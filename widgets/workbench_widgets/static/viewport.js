// Panning and zooming. Until the user does either, the view keeps the picture fitted.

const MARGIN = 18;
const SMALLEST_LEGIBLE = 0.6;
const DRAG_THRESHOLD = 4;

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  content = { width: 0, height: 0 };
  fittedFloor = SMALLEST_LEGIBLE; // null once the user has taken over

  /** `onMove` is called after every change of view. */
  constructor(frame, world, onMove) {
    Object.assign(this, { frame, world, onMove });
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  /** Takes in a new picture or a new frame size, and keeps the box `focus` in sight. */
  settle(content, focus) {
    this.content = content;
    const { clientWidth: width, clientHeight: height } = this.frame;
    if (!width || !height) return;
    if (this.fittedFloor !== null) {
      const fitting = Math.min((width - 2 * MARGIN) / content.width, (height - 2 * MARGIN) / content.height);
      this.scale = Math.min(Math.max(fitting, this.fittedFloor), 1.1);
      if (focus) this.x = width / 2 - (focus.x + focus.width / 2) * this.scale;
      this.x = contain(this.x, content.width * this.scale, width);
      this.y = contain(this.y, content.height * this.scale, height);
    }
    if (focus) {
      this.x += nudge(this.x + focus.x * this.scale, focus.width * this.scale, width);
      this.y += nudge(this.y + focus.y * this.scale, focus.height * this.scale, height);
    }
    this.#apply();
  }

  fit() {
    this.fittedFloor = 0.005;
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
      left < this.frame.clientWidth + slack &&
      top < this.frame.clientHeight + slack &&
      left + box.width * this.scale > -slack &&
      top + box.height * this.scale > -slack
    );
  }

  #apply() {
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
    const right = this.x + this.content.width * this.scale;
    const bottom = this.y + this.content.height * this.scale;
    return Math.min(this.x, this.y, this.frame.clientWidth - right, this.frame.clientHeight - bottom) >= 0;
  }
}

/** Where content starts: centred if it fits the room, and otherwise with no gap at either end. */
function contain(start, length, room) {
  if (length <= room - 2 * MARGIN + 1) return (room - length) / 2;
  return Math.min(MARGIN, Math.max(start, room - MARGIN - length));
}

/** The least shift that brings a stretch into the room. */
function nudge(start, length, room) {
  return Math.max(Math.min(0, room - MARGIN - start - length), MARGIN - start);
}
