// Starts a page. Only that of a run has nodes and heatmaps to fill in.
/* global all, one, unpackJson, enliven, expand, startViews, Grid, HeatmapView, NodeViews */

/** Gives the function that fills what an address names. */
async function startRun() {
  const nodes = new NodeViews(await unpackJson(one("#data").textContent ?? ""));
  const grid = new Grid(nodes.data, (node, column) => nodes.showDetails(node, column));
  const maps = all(".series").map((section) => new HeatmapView(section));
  const fillVersions = () => document.querySelector("#versions:not(:has(div))")?.append(nodes.versionsTable());
  // All are drawn now, since printing cannot wait for them.
  for (const map of maps) await map.load();
  addEventListener("beforeprint", () => {
    fillVersions();
    one("#whole-grid").replaceChildren(...grid.whole());
    document.querySelector("#serial-numbers")?.replaceChildren(...nodes.serialNumbers());
  });
  return async (/** @type {string} */ address) => {
    const wanted = new URLSearchParams(address);
    if (address === "hostcheck" || address === "versions") fillVersions();
    const ofTest = maps.filter((map) => map.section.dataset.test === wanted.get("cells"));
    const map = ofTest.find((own) => own.worst?.hasTroubles()) ?? ofTest[0];
    return map ? map.showCells(wanted.get("rail"), expand(wanted.get("nodes") ?? "")) : nodes.showNode(wanted.get("node"));
  };
}

async function start() {
  for (const table of all("table.plain")) enliven(/** @type {HTMLTableElement} */ (table));
  await startViews(document.querySelector("#data") ? await startRun() : async () => undefined);
}

start();
