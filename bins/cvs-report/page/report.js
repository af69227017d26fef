// Shows the page that the address names, and fills it the first time.
/* global one, unpack, makeSortable, HeatmapView, NodeViews */

async function start() {
  document.querySelectorAll("table.plain").forEach((table) => makeSortable(/** @type {HTMLTableElement} */ (table)));
  const nodes = new NodeViews(JSON.parse(new TextDecoder().decode(await unpack(one("#data").textContent ?? ""))));
  const maps = [...document.querySelectorAll(".series")].map((section) => new HeatmapView(/** @type {HTMLElement} */ (section)));
  const fillVersions = () => document.querySelector("#versions:not(:has(div))")?.append(nodes.versionsTable());

  const show = () => {
    const name = decodeURIComponent(location.hash.slice(1));
    const isNode = name.startsWith("node=");
    const target = isNode ? one("#node") : document.getElementById(name);
    const page = target?.closest("article") ?? one("#summary");
    if (isNode) nodes.showNode(name.slice("node=".length));
    if (page.id === "hostcheck") fillVersions();
    for (const other of document.querySelectorAll("article")) other.classList.toggle("elsewhere", other !== page);
    for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === `#${page.id}` ? "page" : null;
    if (target && target !== page) target.scrollIntoView();
    else window.scrollTo(0, 0);
    document.body.dataset.shows = location.hash;
  };
  window.addEventListener("hashchange", show);
  window.addEventListener("beforeprint", () => {
    fillVersions();
    for (const evidence of document.querySelectorAll("#findings details:not(.log)")) evidence.setAttribute("open", "");
  });
  show();
  // All are drawn now, since printing cannot wait for them.
  for (const map of maps) await map.load();
  document.body.dataset.ready = String(Math.round(performance.now()));
}

start();
