// What every page does: it shows the view that the address names, keeps the reader's place, copies commands, and unfolds for print.
/* global all, one */
/* exported startViews */

/** @typedef {{scroll: number, controls: (string | boolean | null)[]}} Place */

/** @param {Element} view */
function controlsOf(view) {
  return all("input, select, details, thead th", view);
}

/** Each entry of the browser's history has its own, so it serves the Back button as well as a reload. */
function keepPlace() {
  const stateOf = (/** @type {HTMLElement} */ own) => ("open" in own ? own.open : "value" in own ? own.value : own.ariaSort);
  history.replaceState({ scroll: scrollY, controls: controlsOf(one("article:not(.elsewhere)")).map(stateOf) }, "");
}

/**
 * @param {Place} place
 * @param {Element} view
 */
function returnTo(place, view) {
  controlsOf(view).forEach((control, index) => {
    const state = place.controls[index];
    if ("open" in control) control.open = state;
    else if ("value" in control && typeof state === "string" && control.value !== state) {
      control.value = state;
      for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
    } else if (control.matches("th")) for (let press = 0; press < 2 && state && control.ariaSort !== state; press++) control.click();
  });
  scrollTo(0, place.scroll);
}

/** @param {HTMLElement} button */
function copy(button) {
  getSelection()?.selectAllChildren(one("pre", button.parentElement ?? document));
  // The newer clipboard is missing on a page that is served by plain HTTP.
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  button.onblur = () => (button.textContent = "Copy");
}

/** @param {(address: string) => Promise<HTMLElement | undefined>} prepare Fills what an address names, where that is no id. */
async function startViews(prepare) {
  const show = async () => {
    const [address, place] = [location.hash.slice(1), history.state];
    const target = (await prepare(address)) ?? document.getElementById(address);
    const view = target?.closest("article") ?? one("article");
    for (const other of all("article")) other.classList.toggle("elsewhere", other !== view);
    for (const link of all("nav a")) link.ariaCurrent = link.getAttribute("href") === `#${view.id}` ? "page" : null;
    target?.closest("details")?.setAttribute("open", "");
    // The link that had the focus may now be out of sight.
    if (target && !target.hasAttribute("tabindex")) target.tabIndex = -1;
    target?.focus({ preventScroll: true });
    if (place) returnTo(place, view);
    else if (target && target !== view) target.scrollIntoView();
    else scrollTo(0, 0);
    document.body.dataset.shows = location.hash;
  };
  history.scrollRestoration = "manual";
  await show();
  addEventListener("hashchange", show);

  let timer = 0;
  // Browsers refuse a flood of changes to the history.
  const keepPlaceSoon = () => (clearTimeout(timer), (timer = setTimeout(keepPlace, 100)));
  for (const kind of ["scroll", "input", "change", "click"]) addEventListener(kind, keepPlaceSoon);
  addEventListener("click", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    if (target.closest("a")) keepPlace();
    if (target.matches(".command button")) copy(target);
  });
  addEventListener("beforeprint", () => {
    const folded = all("details:not([open], .bulk)");
    for (const details of folded) details.toggleAttribute("open");
    addEventListener("afterprint", () => folded.forEach((details) => details.removeAttribute("open")), { once: true });
  });
  document.body.dataset.ready = String(Math.round(performance.now()));
}
