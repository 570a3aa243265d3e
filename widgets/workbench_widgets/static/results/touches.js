// What a map of threads says, apart from how it is drawn.

// From dark to light, so that the order shows without the hues.
const RAMP = [
  [68, 28, 112],
  [52, 96, 156],
  [30, 150, 140],
  [110, 200, 90],
  [248, 226, 60],
];

/**
 * For each cell, the numbers of its touches up to the moment `now`.
 * @param {Py.Touches} map
 */
export function touchesUntil({ cell, moment, window }, now) {
  const touches = Array.from({ length: window.width * window.height }, () => []);
  for (let event = 0; event < cell.length && moment[event] <= now; event++) touches[cell[event]].push(event);
  return touches;
}

/**
 * A sentence on the cell of the tensor `name` that has had these `events`.
 * @param {Py.Touches} map
 * @param {{ name: string, writes: boolean, cell: number, events: number[] }} pointed
 */
export function cellSentence(map, { name, writes, cell, events }) {
  const { top, left, width, columns } = map.window;
  const number = (top + Math.floor(cell / width)) * columns + left + (cell % width);
  if (number >= map.shape.reduce((a, b) => a * b, 1)) return "Past the end";
  const element = `${name}[${digitsOf(number, [...map.shape].reverse())
    .reverse()
    .join(", ")}]`;
  if (!events.length) return `${element} is untouched so far`;
  const last = events.at(-1);
  const [, grid, block] = map.launches[map.access[last]];
  const place = (index, sizes) => (sizes[1] * sizes[2] > 1 ? `(${digitsOf(index, sizes).join(", ")})` : index);
  const who = `block ${place(map.block[last], grid)}, thread ${place(map.thread[last], block)}`;
  const often = events.length > 1 ? `${events.length} times, last ` : "";
  return `${element} is ${writes ? "written" : "read"} ${often}by ${who}, ${map.moments[map.moment[last]]}`;
}

export function rampColour(share) {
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
