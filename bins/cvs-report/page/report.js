// Draws the heatmaps and shows a node's details. It decides nothing, and it only ever sets text, never markup.

/**
 * @typedef {object} Heatmap
 * @property {string} unit
 * @property {boolean} higher_is_better
 * @property {string[]} labels
 * @property {string} values Base64 of little-endian floats, row by row.
 * @property {string} statuses Base64 of one byte a cell.
 * @property {[number, number][]} first_values
 *
 * @typedef {object} NodeDetails
 * @property {string} node
 * @property {[number, number, number, number, number][]} checks Column, status, then texts: device, detail, value.
 * @property {number[]} parts
 *
 * @typedef {object} Data
 * @property {string[]} statuses
 * @property {{columns: string[], texts: string[], nodes: NodeDetails[]}} details
 * @property {Heatmap[]} heatmaps
 *
 * @typedef {[number, number, number]} Colour
 */

/** @type {Data} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** @type {Record<string, Colour>} */
const COLOURS = { fail: [194, 59, 0], warn: [245, 214, 71], unknown: [85, 85, 92] };
/** @type {Colour} */
const WHITE = [255, 255, 255];
/** @type {[Colour, Colour]} */
const PASS_RAMP = [[227, 240, 250], [47, 127, 189]];
const FONT = "12px system-ui, sans-serif";
const LINE_HEIGHT = 14;
const WIDEST_CELL = 56;
const MAP_SIDE = 840;

/**
 * @param {string} tag
 * @param {(string | Node)[]} children
 * @param {string} [className]
 */
function element(tag, children, className = "") {
  const created = document.createElement(tag);
  created.append(...children);
  created.className = className;
  return created;
}

/**
 * @param {NodeDetails} node
 * @param {number} column A check's column, or below zero for the whole node.
 */
function showDetails(node, column) {
  const { columns, texts } = data.details;
  const rows = node.checks
    .filter((check) => column < 0 || check[0] === column)
    .sort((a, b) => b[1] - a[1])
    .map(([ofColumn, status, device, detail, value]) =>
      element("tr", [
        element("td", [data.statuses[status]], data.statuses[status]),
        ...[columns[ofColumn], texts[device]].map((text) => element("td", [text])),
        element("td", [texts[detail], element("div", [texts[value]], "advice")]),
      ]),
    );
  const parts = column < 0 ? node.parts.map((part) => element("li", [texts[part]])) : [];
  const panel = document.getElementById("details");
  panel?.replaceChildren(element("h3", [node.node]), element("ul", parts), element("table", rows, "plain"));
  panel?.scrollIntoView({ block: "nearest" });
}

/** @param {string} base64 */
function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

/** @param {number} value */
function figure(value) {
  return value >= 1000 ? value.toFixed(0) : value.toPrecision(3);
}

class HeatmapView {
  /**
   * @param {Heatmap} map
   * @param {HTMLCanvasElement} canvas
   */
  constructor(map, canvas) {
    this.map = map;
    this.canvas = canvas;
    this.side = map.labels.length;
    this.values = new Float32Array(decode(map.values).buffer);
    this.statuses = decode(map.statuses);
    this.firstValues = new Map(map.first_values);
    // Never under a pixel, so that no single bad pair is scaled away.
    this.cell = Math.max(1, Math.min(WIDEST_CELL, Math.floor(MAP_SIDE / this.side)));
    const context = this.context();
    this.margin = Math.ceil(Math.min(240, map.labels.reduce((most, label) => Math.max(most, context.measureText(label).width), 0))) + 10;
    this.best = this.values.reduce((best, value, index) => {
      const isBetter = Number.isNaN(best) || value > best === map.higher_is_better;
      return this.status(index) === "pass" && isBetter ? value : best;
    }, NaN);
  }

  context() {
    const context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    context.font = FONT;
    context.textBaseline = "middle";
    return context;
  }

  /**
   * @param {number} index
   * @returns {string | undefined} Nothing for a pair that was not planned.
   */
  status(index) {
    return data.statuses[this.statuses[index]];
  }

  /**
   * @param {number} index
   * @returns {Colour}
   */
  colour(index) {
    const status = this.status(index);
    if (status !== "pass") return status ? COLOURS[status] : WHITE;
    // The ramp spans half of the best to the best, so that noise looks even.
    const ratio = this.map.higher_is_better ? this.values[index] / this.best : this.best / this.values[index];
    const share = Math.max(0, 2 * ratio - 1);
    const [pale, deep] = PASS_RAMP;
    /** @param {number} channel */
    const mix = (channel) => pale[channel] + (deep[channel] - pale[channel]) * share;
    return [mix(0), mix(1), mix(2)];
  }

  draw() {
    const { canvas, side, cell, margin } = this;
    const [length, scale] = [margin + side * cell, Math.ceil(window.devicePixelRatio)];
    canvas.width = canvas.height = length * scale;
    canvas.style.width = canvas.style.height = `${length}px`;
    const context = this.context();
    context.scale(scale, scale);

    const image = new ImageData(side, side);
    for (let index = 0; index < side * side; index++) {
      const [red, green, blue] = this.colour(index);
      image.data[4 * index] = red;
      image.data[4 * index + 1] = green;
      image.data[4 * index + 2] = blue;
      image.data[4 * index + 3] = 255;
    }
    const pixels = new OffscreenCanvas(side, side);
    pixels.getContext("2d")?.putImageData(image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(pixels, margin, margin, side * cell, side * cell);
    this.drawLabels(context);
    if (cell >= 40) this.drawValues(context);
  }

  /** @param {CanvasRenderingContext2D} context */
  drawLabels(context) {
    const { side, cell, margin } = this;
    for (let index = 0; index < side; index += Math.ceil(LINE_HEIGHT / cell)) {
      const middle = margin + (index + 0.5) * cell;
      context.textAlign = "right";
      context.fillText(this.map.labels[index], margin - 5, middle, margin - 5);
      context.save();
      context.rotate(-Math.PI / 2);
      context.textAlign = "left";
      context.fillText(this.map.labels[index], 5 - margin, middle, margin - 5);
      context.restore();
    }
  }

  /** @param {CanvasRenderingContext2D} context */
  drawValues(context) {
    const { side, cell, margin } = this;
    context.textAlign = "center";
    context.strokeStyle = "#fff";
    this.values.forEach((value, index) => {
      const [left, top] = [margin + (index % side) * cell, margin + Math.floor(index / side) * cell];
      context.strokeRect(left, top, cell, cell);
      context.fillStyle = this.colour(index)[1] < 160 ? "#fff" : "#000";
      if (this.status(index)) context.fillText(Number.isNaN(value) ? "?" : figure(value), left + cell / 2, top + cell / 2);
    });
  }

  /** @param {MouseEvent} pointer */
  describe(pointer) {
    const [row, column] = [pointer.offsetY, pointer.offsetX].map((offset) => Math.floor((offset - this.margin) / this.cell));
    const index = row * this.side + column;
    if (Math.min(row, column) < 0 || Math.max(row, column) >= this.side || !this.status(index)) return undefined;
    const { labels, unit } = this.map;
    const [value, first] = [this.values[index], this.firstValues.get(index)];
    const shown = Number.isNaN(value) ? "not measured" : `${figure(value)} ${unit}`;
    const retested = first === undefined ? "" : `; retested, after ${figure(first)} in the sweep`;
    return `${labels[row]} to ${labels[column]}: ${shown}, ${this.status(index)}${retested}`;
  }
}

document.querySelector("#grid tbody")?.addEventListener("click", (event) => {
  const cell = /** @type {HTMLElement} */ (event.target).closest("td, th");
  if (cell instanceof HTMLTableCellElement && cell.parentElement instanceof HTMLTableRowElement) {
    showDetails(data.details.nodes[cell.parentElement.sectionRowIndex], cell.cellIndex - 2);
  }
});

document.querySelectorAll(".series").forEach((section, index) => {
  const [canvas, readout] = [section.querySelector("canvas"), section.querySelector(".readout")];
  if (!canvas || !readout) return;
  const [view, hint] = [new HeatmapView(data.heatmaps[index], canvas), readout.textContent];
  view.draw();
  canvas.addEventListener("mousemove", (pointer) => {
    readout.textContent = view.describe(pointer) ?? hint;
  });
});
