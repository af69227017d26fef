// The grid of nodes and checks: on the screen with its filter and its keys, and whole for paper.
/* global STATUSES, ARROWS, element, one, byName, grouped, fold, filterBox, sortable */
/* exported Grid */

const MARKS = ["–", "✓", "w", "!", "?", "✕"];
const MOST_GRID_ROWS = 128;
/** So many fit a sheet in readable type. */
const PRINTED_CHECKS = 26;

class Grid {
  /**
   * @param {Nodes} data
   * @param {(node: Member, column: number) => void} showDetails
   */
  constructor(data, showDetails) {
    this.data = data;
    this.showDetails = showDetails;
    this.table = /** @type {HTMLTableElement} */ (one("#grid"));
    this.order = data.nodes;
    /** @type {(text: string) => boolean} */
    this.matches = () => true;
    /** For each list of checks, the worst status in each column. */
    this.worst = data.checks.map((checks) => {
      const row = data.columns.map(() => -1);
      for (const [column, status] of checks) row[column] = Math.max(row[column], status);
      return row;
    });
    const isShared = (/** @type {string} */ test) => data.columns.filter((column) => column[1] === test).length > 1;
    this.titles = data.columns.map(([suite, test]) => (isShared(test) ? `${suite}/${test}` : test));
    const headings = this.headings(this.titles);
    sortable(headings, (column, sign) => this.sortBy(column - 2, sign));
    one("thead", this.table).append(element("tr", headings));
    this.table.parentElement?.before(filterBox("Filter the nodes", (matches) => ((this.matches = matches), this.draw())));
    this.table.onkeydown = (event) => this.press(event);
    this.table.addEventListener("focusin", (event) => this.stopAt(/** @type {HTMLElement} */ (event.target)));
    this.draw();
  }

  /** @param {string[]} titles */
  headings(titles) {
    return ["node", "status", ...titles].map((title) => element("th", [element("span", [title])]));
  }

  /**
   * @param {string | HTMLElement} name
   * @param {string} status
   * @param {number[]} statuses
   */
  row(name, status, statuses) {
    const cell = (/** @type {number} */ own) => Object.assign(element("td", [MARKS[own] ?? ""], STATUSES[own]), { ariaLabel: STATUSES[own] ?? "not run" });
    return /** @type {HTMLTableRowElement} */ (element("tr", [element("th", [name]), element("td", [status], `overall ${status}`), ...statuses.map(cell)]));
  }

  /**
   * @param {number} column Below zero for the name and the node's status.
   * @param {number} sign
   */
  sortBy(column, sign) {
    const rank = (/** @type {Member} */ node) => this.worst[node.checks][column] ?? STATUSES.indexOf(node.status);
    this.order = [...this.data.nodes].sort((a, b) => sign * (column === -2 ? byName(a.name, b.name) : rank(b) - rank(a)));
    this.draw();
  }

  /** Gives the number of nodes that match: by their name, their status, or a check that they did not pass. */
  draw() {
    const troubles = this.worst.map((row) => this.titles.filter((_, column) => row[column] > STATUSES.indexOf("pass")).join(" "));
    const nodes = this.order.filter((node) => this.matches(`${node.name} ${node.status} ${troubles[node.checks]}`));
    const row = (/** @type {Member} */ node) => {
      const link = Object.assign(element("a", [node.name]), { href: `#node=${encodeURIComponent(node.name)}` });
      const made = this.row(link, node.status, this.worst[node.checks]);
      [...made.cells].slice(1).forEach((cell, column) => (cell.onclick = () => this.showDetails(node, column - 1)));
      return made;
    };
    one("tbody", this.table).replaceChildren(...nodes.slice(0, MOST_GRID_ROWS).map(row));
    const rest = nodes.slice(MOST_GRID_ROWS);
    const tally = STATUSES.map((status) => [rest.filter((node) => node.status === status).length, status]).filter(([count]) => count);
    one("#unlisted").textContent = rest.length ? `Not listed: ${tally.map((entry) => entry.join(" ")).join(", ")}. The filter finds any node.` : "";
    for (const control of this.table.querySelectorAll(":is(td, a, button):not([tabindex])")) control.setAttribute("tabindex", "-1");
    if (!this.table.querySelector('[tabindex="0"]')) this.stopAt(one("button", this.table));
    return nodes.length;
  }

  /**
   * The whole grid is one stop of the Tab key.
   * @param {HTMLElement} control
   */
  stopAt(control) {
    this.table.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
    control.tabIndex = 0;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    const cell = /** @type {HTMLTableCellElement} */ (target.closest("th, td"));
    const [down, right] = (!event.altKey && ARROWS[event.key]) || [NaN, NaN];
    const next = this.table.rows[/** @type {HTMLTableRowElement} */ (cell.parentElement).rowIndex + down]?.cells[cell.cellIndex + right];
    if (next) (one("a, button", next) ?? next).focus();
    else if (target === cell && ["Enter", " "].includes(event.key)) cell.click();
    else return;
    event.preventDefault();
  }

  /** Every node and check, whatever the filter. Nodes that did alike share a row. */
  whole() {
    const tables = [];
    for (let first = 0; first < this.titles.length; first += PRINTED_CHECKS) {
      const statuses = (/** @type {Member} */ node) => this.worst[node.checks].slice(first, first + PRINTED_CHECKS);
      const alike = grouped(this.data.nodes, (node) => `${node.status} ${statuses(node)}`);
      const rows = alike.map((own) => this.row(fold(own.map((node) => node.name)), own[0].status, statuses(own[0])));
      const head = element("thead", [element("tr", this.headings(this.titles.slice(first, first + PRINTED_CHECKS)))]);
      tables.push(element("table", [head, element("tbody", rows)], "grid"));
    }
    return tables;
  }
}
