// Each node's page, and the versions and serial numbers of all.
/* global STATUSES, element, one, all, grouped, figure, expand, fold, plainTable */
/* exported NodeViews */

/**
 * @typedef {object} Member
 * @property {string} name
 * @property {string} status
 * @property {number} checks
 * @property {[number, number[]]} facts
 * @property {[number, number, number][]} figures
 * @property {number} collected
 *
 * @typedef {object} Nodes
 * @property {Member[]} nodes
 * @property {[string, string][]} columns
 * @property {number[][][]} checks
 * @property {[string, string][][]} layouts
 * @property {[string, string, number][]} quantities
 * @property {[number, number][][]} collected
 * @property {string[]} texts
 */

const SERIAL_NUMBERS = ["serial number", "GUID"];

/**
 * Nothing where there is no row.
 * @param {string} title
 * @param {HTMLElement} table
 */
function titled(title, table) {
  return table.firstChild ? [element("h2", [title]), table] : [];
}

class NodeViews {
  /** @param {Nodes} data */
  constructor(data) {
    this.data = data;
  }

  /** @param {number[][]} checks */
  checksTable(checks) {
    const { columns, texts } = this.data;
    const rows = [...checks].sort((a, b) => b[1] - a[1]).map(([column, status, device, detail, value]) => {
      const words = texts[detail].split(/`([^`]*)`/).map((piece, index) => (index % 2 ? element("code", [piece]) : piece));
      const seen = element("span", [...words, " ", element("div", [texts[value]], "advice")]);
      return [STATUSES[status], columns[column].join("/"), texts[device], seen];
    });
    return plainTable(["Status", "Check", "Device", "Seen"], rows);
  }

  /**
   * @param {Member} node
   * @param {number} column Below zero for all its checks.
   */
  showDetails(node, column) {
    const checks = this.data.checks[node.checks].filter((check) => column < 0 || check[0] === column);
    one("#details").replaceChildren(element("h3", [node.name]), this.checksTable(checks));
    one("#details").scrollIntoView({ block: "nearest" });
  }

  /** @param {Member} node */
  factsOf({ facts: [layout, values] }) {
    return this.data.layouts[layout].map(([part, property], index) => [part, property, this.data.texts[values[index]]]);
  }

  /**
   * Fills and gives the node's view, if the run has such a node.
   * @param {string | null} name
   */
  showNode(name) {
    const { nodes, checks, quantities, collected, texts } = this.data;
    const node = nodes.find((other) => other.name === name);
    if (!node) return undefined;
    const entries = all("#summary section:not(#skipped) .entries li").filter((entry) => expand(entry.dataset.nodes ?? "").includes(node.name));
    const copies = entries.map((entry) => /** @type {HTMLElement} */ (entry.cloneNode(true)));
    for (const own of copies) own.removeAttribute("id");
    const figures = node.figures.map(([quantity, device, value]) => {
      const [title, unit, median] = quantities[quantity];
      return [title, texts[device], `${figure(value)} ${unit}`, `${((100 * value) / median).toFixed(0)}%`];
    });
    one("#node").replaceChildren(
      element("h2", [element("b", [node.status], `badge ${node.status}`), ` ${name}`]),
      element("ul", copies, "entries"),
      ...titled("Checks", this.checksTable(checks[node.checks])),
      ...titled("Figures", plainTable(["Measured", "Device", "Value", "Of the median"], figures)),
      ...titled("Inventory", plainTable(["Part", "Property", "Value"], this.factsOf(node))),
      ...titled("Versions and other facts", plainTable(["From", "Seen"], collected[node.collected].map((row) => row.map((text) => texts[text])))),
    );
    return one("#node");
  }

  /** Each model and version, with the nodes that have it. */
  versionsTable() {
    const facts = this.data.nodes.flatMap((node) =>
      this.factsOf(node)
        .filter(([, property]) => ![...SERIAL_NUMBERS, "address"].includes(property))
        .map(([part, property, value]) => ({ key: `${part.split(" ")[0]}\n${property}\n${value}`, name: node.name })),
    );
    const rows = grouped(facts, (fact) => fact.key).map((alike) => {
      const names = new Set(alike.map((fact) => fact.name));
      return [...alike[0].key.split("\n"), String(names.size), fold(names)];
    });
    return plainTable(["Part", "Property", "Value", "Nodes", "Which"], rows.sort());
  }

  /** What a sign-off was given for. */
  serialNumbers() {
    const rows = this.data.nodes.map((node) => {
      const own = this.factsOf(node).filter(([, property]) => SERIAL_NUMBERS.includes(property));
      return [node.name, own.map(([part, , value]) => `${part}: ${value}`).join("; ")];
    });
    return titled("Serial numbers", plainTable(["Node", "Parts"], rows.filter((row) => row[1])));
  }
}
