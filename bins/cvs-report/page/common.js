// The page's scripts are joined into one module. They decide nothing, and only ever set text, never markup.
/* exported STATUSES, element, one, unpack, figure */

/** In rising order of concern, as the data numbers them. */
const STATUSES = ["skip", "pass", "waived", "warn", "unknown", "fail"];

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
 * An element that the template always has.
 * @param {string} selector
 * @param {ParentNode} [parent]
 */
function one(selector, parent = document) {
  return /** @type {HTMLElement} */ (parent.querySelector(selector));
}

/** @param {string} base64 Of deflated bytes. */
async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** @param {number} value */
function figure(value) {
  return value >= 1000 ? value.toFixed(0) : value.toPrecision(3);
}
