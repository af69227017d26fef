// A test's heatmap, with its rail selector and zoom.
/* global STATUSES, one, unpack, figure */
/* exported HeatmapView */

/**
 * @typedef {object} Heatmap
 * @property {string} unit
 * @property {boolean} higher_is_better
 * @property {string[]} labels
 * @property {[number, string][]} switches
 * @property {boolean} is_merged
 * @property {string} cells
 * @property {[number, number]} scale
 * @property {[number, number, number | null][]} exact
 *
 * @typedef {[number, number, number]} Colour
 */

const CELL_STATUSES = [...STATUSES, "no reference"];
/** @type {Record<string, Colour>} */
const COLOURS = { fail: [194, 59, 0], warn: [245, 214, 71], unknown: [85, 85, 92], "no reference": [200, 190, 172] };
/** @type {Colour} */
const WHITE = [255, 255, 255];
/** @type {[Colour, Colour]} */
const PASS_RAMP = [[199, 224, 244], [47, 127, 189]];
const LINE_HEIGHT = 14;
const WIDEST_CELL = 56;
const MAP_SIDE = 840;
const ZOOM = 4;
const FEWEST_ROWS_SHOWN = 12;
/** Lone bad cells get a ring, since one pixel is easy to miss. */
const MOST_RINGS = 100;

/**
 * The rows or columns whose names there is room for. Those with the most failures come first, so that the name at the end
 * of a red line is never a healthy neighbour's.
 * @param {number[]} failures The line of each.
 * @param {number} span
 * @param {number} height How many lines a name covers.
 */
function linesToName(failures, span, height) {
  const counts = new Array(span).fill(0);
  for (const line of failures) counts[line]++;
  /** @type {number[]} */
  const named = [];
  for (const line of [...counts.keys()].sort((a, b) => counts[b] - counts[a])) {
    const fits = span - line > height >> 1 || counts[line] > 1;
    if (fits && named.every((other) => Math.abs(other - line) >= height)) named.push(line);
  }
  return named;
}

class Rail {
  /**
   * @param {Heatmap} map
   * @param {Uint8Array} cells
   */
  constructor(map, cells) {
    this.map = map;
    this.side = map.labels.length;
    this.statuses = cells.subarray(0, this.side ** 2);
    this.levels = cells.subarray(this.side ** 2);
    this.exact = new Map(map.exact.map(([cell, value, first]) => [cell, { value, first }]));
    const passed = new Set(this.levels.filter((_, cell) => this.status(cell) === "pass"));
    const best = (map.higher_is_better ? Math.max : Math.min)(...passed);
    const [pale, deep] = PASS_RAMP;
    // The ramp spans half of the best to the best, so that noise looks even.
    this.ramp = Array.from({ length: 256 }, (_, level) => {
      const share = Math.max(0, 2 * map.scale[1] ** -Math.abs(level - best) - 1);
      return /** @type {Colour} */ (pale.map((channel, index) => channel + (deep[index] - channel) * share));
    });
  }

  /**
   * @param {number} cell
   * @returns {string | undefined} Nothing for a pair that was not planned.
   */
  status(cell) {
    return CELL_STATUSES[this.statuses[cell]];
  }

  /** @param {number} cell */
  colour(cell) {
    const status = this.status(cell);
    return status === "pass" ? this.ramp[this.levels[cell]] : (COLOURS[status ?? ""] ?? WHITE);
  }

  /** @param {number} cell */
  value(cell) {
    const [least, ratio] = this.map.scale;
    return this.levels[cell] ? figure(this.exact.get(cell)?.value ?? least * ratio ** (this.levels[cell] - 1)) : undefined;
  }

  /**
   * @param {number} row
   * @param {number} column
   */
  describe(row, column) {
    const [cell, { labels, unit, is_merged, switches }] = [row * this.side + column, this.map];
    if (!this.status(cell)) return `${labels[row]} to ${labels[column]}: not planned`;
    const [value, exact] = [this.value(cell), this.exact.get(cell)];
    const shown = value ? `${exact ? "" : "about "}${value} ${unit}` : "not measured";
    const retested = exact?.first ? `; retested, after ${figure(exact.first)} in the sweep` : "";
    const leaves = [row, column].map((index) => switches.findLast(([first]) => first <= index)?.[1]);
    const where = switches.length > 1 && this.side > FEWEST_ROWS_SHOWN ? ` (${leaves.join(" to ")})` : "";
    return `${labels[row]} to ${labels[column]}: ${is_merged ? "at worst " : ""}${shown}, ${this.status(cell)}${retested}${where}`;
  }
}

class HeatmapView {
  /** @param {HTMLElement} section */
  constructor(section) {
    this.section = section;
    this.canvas = /** @type {HTMLCanvasElement} */ (one("canvas", section));
    this.selector = /** @type {HTMLSelectElement} */ (one("select", section));
    /** @type {Rail | undefined} */
    this.rail = undefined;
    /** The first row and column that are shown, how many, and the pixels of a cell and of the labels. */
    this.view = { top: 0, left: 0, span: 0, cell: 1, margin: 0 };
    const readout = one(".readout", section);
    const hint = readout.textContent;
    this.selector.onchange = () => this.load();
    one("button", section).onclick = () => this.zoom(0, 0, Infinity);
    this.canvas.onmousemove = (pointer) => {
      const place = this.under(pointer);
      readout.textContent = (place && this.rail?.describe(...place)) ?? hint;
    };
    this.canvas.onclick = (pointer) => {
      const place = this.under(pointer);
      if (place) this.zoom(...place, Math.max(FEWEST_ROWS_SHOWN, Math.ceil(this.view.span / ZOOM)));
    };
  }

  async load() {
    const chosen = this.selector.selectedIndex;
    /** @type {Heatmap} */
    const map = JSON.parse(this.section.querySelectorAll("script")[chosen].text);
    const rail = new Rail(map, await unpack(map.cells));
    if (chosen !== this.selector.selectedIndex) return;
    const { top, left, span } = this.view;
    const isAlike = this.rail?.side === rail.side;
    this.rail = rail;
    this.zoom(top + (span >> 1), left + (span >> 1), isAlike ? span : Infinity);
    this.canvas.dataset.rail = String(chosen);
  }

  /**
   * @param {MouseEvent} pointer
   * @returns {[number, number] | undefined}
   */
  under(pointer) {
    const { top, left, span, cell, margin } = this.view;
    const [row, column] = [pointer.offsetY, pointer.offsetX].map((offset) => Math.floor((offset - margin) / cell));
    return Math.min(row, column) >= 0 && Math.max(row, column) < span ? [top + row, left + column] : undefined;
  }

  /**
   * @param {number} row The one in the middle.
   * @param {number} column
   * @param {number} most
   */
  zoom(row, column, most) {
    if (!this.rail) return;
    const [{ side, map }, context] = [this.rail, this.context()];
    const span = Math.min(side, most);
    const [top, left] = [row, column].map((middle) => Math.max(0, Math.min(side - span, middle - (span >> 1))));
    // Never under a pixel, so that no single bad pair is scaled away.
    const cell = Math.max(1, Math.min(WIDEST_CELL, Math.floor(MAP_SIDE / span)));
    const margin = Math.ceil(Math.min(240, Math.max(...map.labels.map((label) => context.measureText(label).width)))) + 10;
    this.view = { top, left, span, cell, margin };
    one("button", this.section).hidden = span === side;
    this.draw(this.rail);
  }

  context() {
    const context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    context.font = "12px system-ui, sans-serif";
    context.textBaseline = "middle";
    return context;
  }

  /** @param {Rail} rail */
  draw(rail) {
    const [canvas, { top, left, span, cell, margin }] = [this.canvas, this.view];
    const [length, scale] = [margin + span * cell, Math.ceil(window.devicePixelRatio)];
    canvas.width = canvas.height = length * scale;
    canvas.style.width = canvas.style.height = `${length}px`;
    const [context, image] = [this.context(), new ImageData(span, span)];
    context.scale(scale, scale);
    const cellAt = (/** @type {number} */ index) => (top + Math.floor(index / span)) * rail.side + left + (index % span);
    const corner = (/** @type {number} */ index) => [margin + (index % span) * cell, margin + Math.floor(index / span) * cell];
    const failed = [];
    for (let index = 0; index < span * span; index++) {
      const colour = rail.colour(cellAt(index));
      for (let channel = 0; channel < 4; channel++) image.data[4 * index + channel] = colour[channel] ?? 255;
      if (colour === COLOURS.fail) failed.push(index);
    }
    const pixels = new OffscreenCanvas(span, span);
    pixels.getContext("2d")?.putImageData(image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(pixels, margin, margin, span * cell, span * cell);
    this.drawLabels(context, rail, failed);
    context.strokeStyle = `rgb(${COLOURS.fail})`;
    context.lineWidth = 3;
    for (const [x, y] of cell < 6 && failed.length <= MOST_RINGS ? failed.map(corner) : []) {
      context.beginPath();
      context.arc(x + cell / 2, y + cell / 2, 10, 0, 2 * Math.PI);
      context.stroke();
    }
    Object.assign(context, { textAlign: "center", strokeStyle: "#fff", lineWidth: 1 });
    for (let index = 0; cell >= 40 && index < span * span; index++) {
      const [x, y] = corner(index);
      context.strokeRect(x, y, cell, cell);
      context.fillStyle = rail.colour(cellAt(index))[1] < 160 ? "#fff" : "#000";
      if (rail.status(cellAt(index))) context.fillText(rail.value(cellAt(index)) ?? "?", x + cell / 2, y + cell / 2);
    }
  }

  /**
   * Names along both edges, and between them and the cells a stripe that changes with the switch.
   * @param {CanvasRenderingContext2D} context
   * @param {Rail} rail
   * @param {number[]} failed
   */
  drawLabels(context, { map }, failed) {
    const { top, left, span, cell, margin } = this.view;
    const [rows, columns] = [failed.map((index) => Math.floor(index / span)), failed.map((index) => index % span)];
    const [namedRows, namedColumns] = [rows, columns].map((lines) => linesToName(lines, span, Math.ceil(LINE_HEIGHT / cell)));
    for (let index = 0; index < span; index++) {
      const start = margin + index * cell;
      const [ofRow, ofColumn] = [top, left].map((first) => map.switches.findLastIndex(([row]) => row <= first + index) % 2);
      context.fillStyle = "#1b1b1f";
      if (ofRow === 0) context.fillRect(margin - 3, start, 2, cell);
      if (ofColumn === 0) context.fillRect(start, margin - 3, cell, 2);
    }
    context.textAlign = "right";
    for (const index of namedRows) context.fillText(map.labels[top + index], margin - 6, margin + (index + 0.5) * cell, margin - 6);
    context.save();
    context.rotate(-Math.PI / 2);
    context.textAlign = "left";
    for (const index of namedColumns) context.fillText(map.labels[left + index], 6 - margin, margin + (index + 0.5) * cell, margin - 6);
    context.restore();
  }
}
