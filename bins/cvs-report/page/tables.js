// Tables that sort by their headings, and that filter where they are long.
/* global STATUSES, element, byName, filterBox */
/* exported plainTable, enliven, sortable */

const FEWEST_ROWS_TO_FILTER = 9;
/** More do not fit a sheet of paper side by side. */
const MOST_PRINTED_COLUMNS = 8;
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/**
 * @param {string[]} headings
 * @param {(string | HTMLElement)[][]} rows A cell that is a status gets its colour.
 */
function plainTable(headings, rows) {
  const cell = (/** @type {string | HTMLElement} */ content, /** @type {number} */ column) =>
    element("td", [content], headings[column] === "Status" ? String(content) : "");
  const body = element("tbody", []);
  for (const row of rows) body.append(element("tr", row.map(cell)));
  const head = element("thead", [element("tr", headings.map((heading) => element("th", [heading])))]);
  const table = /** @type {HTMLTableElement} */ (element("table", [head, body], "plain"));
  const holder = element("div", rows.length ? [table] : [], "rows");
  enliven(table);
  return holder;
}

/**
 * What a cell amounts to: a status with the worst first, or a number, which may be a size. Else NaN.
 * @param {string} text
 */
function amount(text) {
  const [number, unit] = text.split(" ");
  if (STATUSES.includes(text)) return -STATUSES.indexOf(text);
  return Number(number.replace(/%$/, "") || NaN) * 1024 ** Math.max(0, SIZE_UNITS.indexOf(unit));
}

/**
 * Amounts come before words.
 * @param {string} a
 * @param {string} b
 */
function compareCells(a, b) {
  const [first, second] = [a, b].map(amount);
  return Number(Number.isNaN(first)) - Number(Number.isNaN(second)) || first - second || byName(a, b);
}

/**
 * Makes buttons of the headings. A second press reverses the order.
 * @param {HTMLElement[]} headings
 * @param {(column: number, sign: number) => void} sort
 */
function sortable(headings, sort) {
  headings.forEach((heading, column) => {
    heading.append(element("button", [...heading.childNodes]));
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((other) => (other.ariaSort = null));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      sort(column, sign);
    };
  });
}

/** @param {HTMLTableElement} table */
function enliven(table) {
  const [headings, ...texts] = [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent?.trim() ?? ""));
  const rows = [...table.tBodies[0].rows].map((row, index) => ({ row, cells: texts[index] }));
  // A phone has no room for columns, so there each cell says what it is.
  for (const { row } of rows) [...row.cells].forEach((cell, column) => (cell.dataset.label = headings[column]));
  table.parentElement?.classList.toggle("wide", headings.length > MOST_PRINTED_COLUMNS);
  if (rows.length < 2) return;
  sortable([...table.rows[0].cells], (column, sign) => {
    const isEmpty = (/** @type {string[]} */ cells) => Number(!cells[column]);
    rows.sort((a, b) => isEmpty(a.cells) - isEmpty(b.cells) || sign * compareCells(a.cells[column] ?? "", b.cells[column] ?? ""));
    for (const { row } of rows) table.tBodies[0].append(row);
  });
  if (rows.length < FEWEST_ROWS_TO_FILTER) return;
  const apply = (/** @type {(text: string) => boolean} */ matches) =>
    rows.filter(({ row, cells }) => !row.classList.toggle("filtered-out", !matches(cells.join(" ")))).length;
  table.before(filterBox("Filter the table", apply));
}
