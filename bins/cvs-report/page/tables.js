// Tables that sort by a click on a heading, and that filter where they are long.
/* global STATUSES, element */
/* exported plainTable, makeSortable */

const FEWEST_ROWS_TO_FILTER = 9;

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
  const holder = element("div", rows.length ? [table] : []);
  makeSortable(table);
  return holder;
}

/**
 * @param {string} a
 * @param {string} b
 */
function compareCells(a, b) {
  const byStatus = STATUSES.indexOf(b) - STATUSES.indexOf(a);
  const byNumber = Number.parseFloat(a) - Number.parseFloat(b);
  return byStatus || byNumber || a.localeCompare(b, "en", { numeric: true });
}

/** @param {HTMLTableElement} table */
function makeSortable(table) {
  const rows = [...table.tBodies[0].rows];
  const headings = [...(table.tHead?.rows[0].cells ?? [])];
  headings.forEach((heading, column) => {
    heading.tabIndex = 0;
    heading.onkeydown = (event) => event.key === "Enter" && heading.click();
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((other) => (other.ariaSort = null));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (/** @type {HTMLTableRowElement} */ row) => row.cells[column]?.textContent ?? "";
      for (const row of rows.sort((a, b) => sign * compareCells(text(a), text(b)))) table.tBodies[0].append(row);
    };
  });
  if (rows.length < FEWEST_ROWS_TO_FILTER) return;
  const filter = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter" });
  filter.ariaLabel = "Filter the table";
  filter.oninput = () => {
    for (const row of rows) row.hidden = !row.textContent?.toLowerCase().includes(filter.value.trim().toLowerCase());
  };
  table.before(element("p", [filter], "controls"));
}
