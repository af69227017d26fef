// The grid of nodes and checks, each node's page, and the versions of all.
/* global STATUSES, element, one, figure, plainTable */
/* exported NodeViews */

/**
 * @typedef {object} Member
 * @property {string} name
 * @property {string} status
 * @property {number} checks
 * @property {[number, number[]]} facts
 * @property {[number, number, number][]} figures
 *
 * @typedef {object} Nodes
 * @property {Member[]} nodes
 * @property {[string, string][]} columns
 * @property {number[][][]} checks
 * @property {[string, string][][]} layouts
 * @property {[string, string, number][]} quantities
 * @property {string[]} texts
 */

const MARKS = ["–", "✓", "w", "!", "?", "✕"];
const MOST_GRID_ROWS = 128;

class NodeViews {
  /** @param {Nodes} data */
  constructor(data) {
    this.data = data;
    this.order = data.nodes;
    /** For each list of checks, the worst status in each column. */
    this.worst = data.checks.map((checks) => {
      const row = data.columns.map(() => -1);
      for (const [column, status] of checks) row[column] = Math.max(row[column], status);
      return row;
    });
    this.filter = /** @type {HTMLInputElement} */ (one("#nodes input"));
    this.filter.oninput = () => this.drawGrid();
    const headings = [["", "node"], ["", "status"], ...data.columns].map(([suite, test], index) => {
      const heading = Object.assign(element("th", [element("span", [test])]), { title: suite });
      heading.onclick = () => this.sortBy(index - 2);
      return heading;
    });
    one("#grid thead").append(element("tr", headings));
    this.drawGrid();
  }

  /** @param {number} column Below zero for the name and the node's status. */
  sortBy(column) {
    const rank = (/** @type {Member} */ node) => this.worst[node.checks][column] ?? 0;
    const names = new Intl.Collator("en", { numeric: true });
    this.order = [...this.data.nodes].sort((a, b) => (column === -2 ? names.compare(a.name, b.name) : rank(b) - rank(a)));
    this.drawGrid();
  }

  drawGrid() {
    const wanted = this.filter.value.trim().toLowerCase();
    const nodes = this.order.filter((node) => node.status === wanted || node.name.toLowerCase().includes(wanted));
    const row = (/** @type {Member} */ node) => {
      const cells = this.worst[node.checks].map((status, column) => {
        const cell = element("td", [MARKS[status] ?? ""], STATUSES[status]);
        cell.onclick = () => this.showDetails(node, column);
        return cell;
      });
      const link = Object.assign(element("a", [node.name]), { href: `#node=${encodeURIComponent(node.name)}` });
      return element("tr", [element("th", [link]), element("td", [node.status], `overall ${node.status}`), ...cells]);
    };
    one("#grid tbody").replaceChildren(...nodes.slice(0, MOST_GRID_ROWS).map(row));
    const rest = nodes.slice(MOST_GRID_ROWS);
    const tally = STATUSES.map((status) => [rest.filter((node) => node.status === status).length, status]).filter(([count]) => count);
    one("#unlisted").textContent = rest.length ? `Not listed: ${tally.map((entry) => entry.join(" ")).join(", ")}. The filter finds any node.` : "";
  }

  /** @param {number[][]} checks */
  checksTable(checks) {
    const { columns, texts } = this.data;
    const rows = [...checks].sort((a, b) => b[1] - a[1]).map(([column, status, device, detail, value]) => {
      const seen = element("span", [texts[detail], element("div", [texts[value]], "advice")]);
      return [STATUSES[status], columns[column].join("/"), texts[device], seen];
    });
    return plainTable(["Status", "Check", "Device", "Seen"], rows);
  }

  /**
   * @param {Member} node
   * @param {number} column
   */
  showDetails(node, column) {
    const checks = this.data.checks[node.checks].filter((check) => check[0] === column);
    one("#details").replaceChildren(element("h3", [node.name]), this.checksTable(checks));
    one("#details").scrollIntoView({ block: "nearest" });
  }

  /** @param {Member} node */
  factsOf({ facts: [layout, values] }) {
    return this.data.layouts[layout].map(([part, property], index) => [part, property, this.data.texts[values[index]]]);
  }

  /** @param {string} name */
  showNode(name) {
    const { nodes, checks, quantities, texts } = this.data;
    const node = nodes.find((other) => other.name === name);
    if (!node) return one("#node").replaceChildren(element("h2", [`The run has no node ${name}`]));
    const isAboutIt = (/** @type {Element} */ entry) =>
      [...entry.querySelectorAll("a.node")].some((link) => decodeURIComponent(link.getAttribute("href") ?? "") === `#node=${name}`);
    const entries = [...document.querySelectorAll("#summary section:not(#skipped) .entries li")].filter(isAboutIt);
    const figures = node.figures.map(([quantity, device, value]) => {
      const [title, unit, median] = quantities[quantity];
      return [title, texts[device], `${figure(value)} ${unit}`, `${((100 * value) / median).toFixed(0)}%`];
    });
    const section = (/** @type {string} */ title, /** @type {HTMLElement} */ table) => (table.firstChild ? [element("h2", [title]), table] : []);
    one("#node").replaceChildren(
      element("h2", [element("b", [node.status], node.status), ` ${name}`], "name"),
      element("ul", entries.map((entry) => entry.cloneNode(true)), "entries"),
      ...section("Figures", plainTable(["Measured", "Device", "Value", "Of the median"], figures)),
      ...section("Inventory", plainTable(["Part", "Property", "Value"], this.factsOf(node))),
      ...section("Checks", this.checksTable(checks[node.checks])),
    );
  }

  /** Each model and version, with the nodes that have it. */
  versionsTable() {
    /** @type {Map<string, Set<string>>} */
    const holders = new Map();
    for (const node of this.data.nodes) {
      for (const [part, property, value] of this.factsOf(node)) {
        if (["serial number", "GUID", "address"].includes(property)) continue;
        const key = `${part.split(" ")[0]}\n${property}\n${value}`;
        holders.set(key, (holders.get(key) ?? new Set()).add(node.name));
      }
    }
    const rows = [...holders.keys()].sort().map((key) => {
      const names = [...(holders.get(key) ?? [])];
      return [...key.split("\n"), String(names.length), names.length <= 8 ? names.join(", ") : ""];
    });
    return plainTable(["Part", "Property", "Value", "Nodes", "Which"], rows);
  }
}
