// The page's scripts are joined into one module. They decide nothing, and only ever set text, never markup.
/* exported STATUSES, ARROWS, byName, element, one, all, grouped, unpack, unpackJson, figure */

/** In rising order of concern, as the data numbers them. */
const STATUSES = ["skip", "pass", "waived", "warn", "unknown", "fail"];
/**
 * The rows down and the columns to the right.
 * @type {Record<string, [number, number] | undefined>}
 */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const byName = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @param {string} tag
 * @param {(string | Node)[]} children
 * @param {string} [className]
 */
function element(tag, children, className = "") {
  const created = document.createElement(tag);
  created.append(...children);
  if (className) created.className = className;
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

/**
 * @param {string} selector
 * @param {ParentNode} [parent]
 */
function all(selector, parent = document) {
  return /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 */
function grouped(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return [...groups.values()];
}

/** @param {string} base64 Of deflated bytes. */
async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** @param {string} base64 */
async function unpackJson(base64) {
  return JSON.parse(new TextDecoder().decode(await unpack(base64)));
}

/** @param {number} value */
function figure(value) {
  return value >= 1000 ? value.toFixed(0) : value.toPrecision(3);
}
