// The arithmetic of panning and zooming. Text has one size, so a picture is never shrunk while it has any.

const DETAILS = ["names", "loops", "full"];
const [SMALLEST, LARGEST] = [0.005, 4];
const FARTHEST_ASTRAY = 1 / 3; // of the frame
const LETTER_WIDTH = 6.4; // of a label, on the screen

/** Zooming out goes from a magnified picture through each level of detail, and only then to bare boxes. */
export function zoomed({ detail, scale }, factor) {
  const isOut = factor < 1;
  if (scale !== 1 && scale > 1 === isOut) return { detail, scale: (isOut ? Math.max : Math.min)(scale * factor, 1) };
  const next = scale === 1 && DETAILS[DETAILS.indexOf(detail) + (isOut ? -1 : 1)];
  return next ? { detail: next, scale } : { detail, scale: Math.min(Math.max(scale * factor, SMALLEST), LARGEST) };
}

/** Where content starts: centred if it fits the room, and otherwise with no gap at either end. */
export function contain(start, length, room, margin) {
  if (length <= room) return (room - length) / 2;
  return Math.min(margin, Math.max(start, room - margin - length));
}

/** As `contain`, but only for content that has strayed far. */
export function recall(start, length, room, margin) {
  const contained = contain(start, length, room, margin);
  return Math.abs(contained - start) > room * FARTHEST_ASTRAY ? contained : start;
}

/** The least shift that brings a stretch into the room. It is none for one that is there already. */
export function nudge(start, length, room, margin) {
  if (start >= 0 && start + length <= room) return 0;
  const spare = Math.max(Math.min(margin, (room - length) / 2), 0);
  return Math.max(Math.min(0, room - spare - start - length), spare - start);
}

/** The box around the first of `boxes`, and around each later one that still leaves it within `room`. */
export function gather([first, ...others], room) {
  return others.reduce((box, other) => {
    const [x, y] = [Math.min(box.x, other.x), Math.min(box.y, other.y)];
    const width = Math.max(box.x + box.width, other.x + other.width) - x;
    const height = Math.max(box.y + box.height, other.y + other.height) - y;
    const fits = width <= Math.max(room.width, box.width) && height <= Math.max(room.height, box.height);
    return fits ? { x, y, width, height } : box;
  }, first);
}

/** As much of a card's label as fits it at this scale, when the letters keep their size. */
export function farLabel({ label, width, height }, scale) {
  const room = height * scale < 12 ? 0 : Math.floor((width * scale - 2) / LETTER_WIDTH);
  return label.length <= room ? label : room < 3 ? "" : `${label.slice(0, room - 1)}…`;
}
