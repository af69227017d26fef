// A test's heatmap, with its rail selector, its zoom and its keys.
/* global STATUSES, ARROWS, one, all, unpack, unpackJson, figure */
/* exported HeatmapView */

/**
 * @typedef {object} Heatmap
 * @property {string} unit
 * @property {boolean} higher_is_better
 * @property {string[]} labels
 * @property {string[][]} nodes
 * @property {[number, string][]} switches
 * @property {boolean} is_merged
 * @property {[number, number]} scale
 * @property {[number, number, number | null][]} exact
 *
 * @typedef {[number, number, number]} Colour
 */

const CELL_STATUSES = [...STATUSES, "no reference"];
const TROUBLES = ["warn", "unknown", "fail"];
/** @type {Record<string, Colour>} */
const COLOURS = { fail: [194, 59, 0], warn: [245, 214, 71], unknown: [85, 85, 92], "no reference": [200, 190, 172] };
/** @type {Colour} */
const WHITE = [255, 255, 255];
/** @type {[Colour, Colour]} */
const PASS_RAMP = [[199, 224, 244], [47, 127, 189]];
const LINE_HEIGHT = 14;
const WIDEST_CELL = 56;
const MAP_SIDE = 840;
/** The width of a sheet's text, and the dots of a pixel on it. */
const PAPER = { width: 660, scale: 3 };
const ZOOM = 4;
const FEWEST_ROWS_SHOWN = 12;
/** Lone bad cells get a ring, since one pixel is easy to miss. */
const MOST_RINGS = 100;
const MOST_WIDENED = 20000;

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
  isTroubled(cell) {
    return TROUBLES.includes(this.status(cell) ?? "");
  }

  hasTroubles() {
    return this.statuses.some((_, cell) => this.isTroubled(cell));
  }

  /**
   * The cells of some nodes that did not pass: of two nodes, those of the path between them if it has any.
   * @param {string[]} names
   */
  troublesOf(names) {
    const wanted = new Set(names);
    const isOwn = this.map.nodes.map((nodes) => nodes.some((node) => wanted.has(node)));
    const [between, withOthers] = /** @type {number[][]} */ ([[], []]);
    for (let cell = 0; cell < this.side ** 2; cell++) {
      const [sends, receives] = [isOwn[Math.floor(cell / this.side)], isOwn[cell % this.side]];
      if ((sends || receives) && this.isTroubled(cell)) (sends && receives ? between : withOthers).push(cell);
    }
    return between.length && names.length === 2 ? between : between.concat(withOthers);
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
    /** @type {Rail | undefined} The one that the page opens with, and that is printed. */
    this.worst = undefined;
    /** The first row and column that are shown, how many, and the pixels of a cell and of the labels. */
    this.view = { top: 0, left: 0, span: 0, cell: 1, margin: 0 };
    /** @type {[number, number] | undefined} The row and the column that are read out. */
    this.cursor = undefined;
    /** @type {Set<number>} The cells that a link led to. */
    this.framed = new Set();
    this.isPrinting = false;
    this.selector.onchange = () => this.load();
    one(".zoom-out", section).onclick = () => {
      this.zoom(0, 0, Infinity);
      this.canvas.focus({ preventScroll: true });
    };
    this.canvas.onmousemove = (pointer) => this.pointAt(this.under(pointer));
    this.canvas.onclick = (pointer) => {
      this.pointAt(this.under(pointer));
      this.zoomIn();
    };
    this.canvas.onkeydown = (event) => this.press(event);
    let width = innerWidth;
    // A phone changes its height as it scrolls.
    addEventListener("resize", () => {
      if (width !== innerWidth) this.layOut();
      width = innerWidth;
    });
    addEventListener("beforeprint", () => this.print());
  }

  async load() {
    const chosen = this.selector.selectedIndex;
    const [about, cells] = (all("script", this.section)[chosen].textContent ?? "").split(" ");
    const rail = new Rail(await unpackJson(about), await unpack(cells));
    if (chosen !== this.selector.selectedIndex) return;
    const { top, left, span } = this.view;
    const isAlike = this.rail?.side === rail.side;
    this.rail = rail;
    this.worst ??= rail;
    this.framed = new Set();
    this.zoom(top + (span >> 1), left + (span >> 1), isAlike ? span : Infinity);
    this.canvas.dataset.rail = String(chosen);
  }

  /**
   * Frames the cells of a finding, and goes to the first. Gives the canvas.
   * @param {string | null} device
   * @param {string[]} nodes
   */
  async showCells(device, nodes) {
    const options = [...this.selector.options];
    (options.find((own) => device?.split(",").includes(own.value)) ?? options.find((own) => own.defaultSelected) ?? options[0]).selected = true;
    await this.load();
    const { side } = /** @type {Rail} */ (this.rail);
    this.framed = new Set(this.rail?.troublesOf(nodes));
    const [first] = this.framed;
    this.cursor = first === undefined ? undefined : [Math.floor(first / side), first % side];
    this.zoom(...(this.cursor ?? [0, 0]), this.cursor ? FEWEST_ROWS_SHOWN : Infinity);
    return this.canvas;
  }

  /** The whole of the worst rail, whatever the screen shows. */
  print() {
    const { rail, view, framed, selector } = this;
    const chosen = selector.selectedIndex;
    selector.selectedIndex = Math.max(0, [...selector.options].findIndex((option) => option.defaultSelected));
    Object.assign(this, { rail: this.worst, framed: new Set(), view: { ...view, top: 0, left: 0, span: this.worst?.side } });
    this.isPrinting = true;
    this.layOut();
    const restore = () => {
      selector.selectedIndex = chosen;
      Object.assign(this, { rail, view, framed, isPrinting: false });
      this.layOut();
    };
    addEventListener("afterprint", restore, { once: true });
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

  /** @param {[number, number] | undefined} place Nothing is read out of a cell that is not shown. */
  pointAt(place) {
    const [{ top, left, span, cell, margin }, box] = [this.view, one(".cursor", this.section)];
    const [row, column] = place ? [place[0] - top, place[1] - left] : [-1, -1];
    this.cursor = Math.min(row, column) >= 0 && Math.max(row, column) < span ? place : undefined;
    one(".readout", this.section).textContent = (this.cursor && this.rail?.describe(...this.cursor)) ?? "";
    box.hidden = !this.cursor;
    Object.assign(box.style, { top: `${margin + row * cell}px`, left: `${margin + column * cell}px`, width: `${cell}px`, height: `${cell}px` });
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const [{ top, left, span }, arrow] = [this.view, !event.altKey && ARROWS[event.key]];
    if (event.key === "Enter") this.zoomIn();
    if (event.key === "Escape") this.zoom(0, 0, Infinity);
    if (!arrow || !this.rail) return;
    // Among a thousand rows, a step is one name's height.
    const stride = Math.ceil(LINE_HEIGHT / this.view.cell);
    const last = this.rail.side - 1;
    const [row, column] = this.cursor?.map((line, axis) => Math.max(0, Math.min(last, line + stride * arrow[axis]))) ?? [top, left];
    // At the edge the key scrolls the page.
    if (String([row, column]) === String(this.cursor)) return;
    event.preventDefault();
    this.pointAt([row, column]);
    if (!this.cursor) this.zoom(row, column, span);
    this.pointAt([row, column]);
    one(".cursor", this.section).scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  zoomIn() {
    if (this.cursor && this.view.span > FEWEST_ROWS_SHOWN) this.zoom(...this.cursor, Math.max(FEWEST_ROWS_SHOWN, Math.ceil(this.view.span / ZOOM)));
  }

  /**
   * @param {number} row The one in the middle.
   * @param {number} column
   * @param {number} most
   */
  zoom(row, column, most) {
    const side = this.rail?.side ?? 0;
    const span = Math.min(side, most);
    const [top, left] = [row, column].map((middle) => Math.max(0, Math.min(side - span, middle - (span >> 1))));
    this.view = { ...this.view, top, left, span };
    this.layOut();
  }

  /** Draws it as large as there is room for. */
  layOut() {
    if (!this.rail) return;
    const [{ side, map }, { span }, context] = [this.rail, this.view, this.context()];
    // A view that is hidden has no width of its own.
    const width = this.isPrinting ? PAPER.width : one("main").clientWidth;
    const margin = Math.ceil(Math.min(width / 3, 240, Math.max(...map.labels.map((label) => context.measureText(label).width)))) + 10;
    const room = Math.min(WIDEST_CELL, Math.min(MAP_SIDE, width - margin) / span);
    // Never under a dot, so that no single bad pair is scaled away.
    const cell = this.isPrinting ? room : Math.max(1, Math.floor(room));
    this.view = { ...this.view, cell, margin };
    one(".zoom-out", this.section).hidden = span === side;
    one(".of-zoom", this.section).hidden = !this.canvas.classList.toggle("zooms", span > FEWEST_ROWS_SHOWN);
    one(".of-stripes", this.section).hidden = map.switches.length < 2;
    this.draw(this.rail);
    this.pointAt(this.cursor);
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
    const [length, scale] = [margin + span * cell, this.isPrinting ? PAPER.scale : Math.ceil(window.devicePixelRatio)];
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
    // A red line that is one pixel wide is lost among the blue.
    context.fillStyle = `rgb(${COLOURS.fail})`;
    for (const [x, y] of cell < 2 && failed.length <= MOST_WIDENED ? failed.map(corner) : []) context.fillRect(x - 1, y - 1, cell + 2, cell + 2);
    this.drawLabels(context, rail, failed);
    context.strokeStyle = `rgb(${COLOURS.fail})`;
    context.lineWidth = 3;
    const ringed = cell < 6 && failed.length <= MOST_RINGS ? failed : [];
    one(".of-rings", this.section).hidden = !ringed.length;
    for (const [x, y] of ringed.map(corner)) {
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
    const areFramed = this.framed.size > 0 && cell >= 6;
    one(".of-frames", this.section).hidden = !areFramed;
    Object.assign(context, { strokeStyle: "#1b1b1f", lineWidth: 2 });
    for (let index = 0; areFramed && index < span * span; index++) {
      const [x, y] = corner(index);
      if (this.framed.has(cellAt(index))) context.strokeRect(x + 1, y + 1, cell - 2, cell - 2);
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
    context.fillStyle = "#1b1b1f";
    for (let index = 0; map.switches.length > 1 && index < span; index++) {
      const start = margin + index * cell;
      const [ofRow, ofColumn] = [top, left].map((first) => map.switches.findLastIndex(([row]) => row <= first + index) % 2);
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
