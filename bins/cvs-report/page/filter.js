// Host lists, and the box that filters a table by words or by such a list.
/* global element, byName */
/* exported expand, fold, filterBox */

/** Of one list. It is the limit of the commands too. */
const MOST_HOSTS = 200000;

/**
 * The names of a list such as `node[01-03,07],login`.
 * @param {string} list
 * @returns {string[]}
 */
function expand(list) {
  return (list.match(/(?:\[[^\]]*\]|[^,])+/g) ?? []).flatMap((pattern) => {
    let names = [""];
    // The odd pieces are the ranges in brackets.
    pattern.split(/\[([\d,-]+)\]/).forEach((piece, index) => {
      const ends = index % 2 ? piece.split(",").flatMap(numbers) : [piece];
      names = names.length * ends.length > MOST_HOSTS ? [] : names.flatMap((name) => ends.map((end) => name + end));
    });
    return names;
  });
}

/** @param {string} range Such as `01-03`. */
function numbers(range) {
  const [first, last = first] = range.split("-");
  const length = Math.min(MOST_HOSTS, Number(last) - Number(first) + 1);
  return Array.from({ length }, (_, step) => String(Number(first) + step).padStart(first.length, "0"));
}

/** @param {Iterable<string>} names */
function fold(names) {
  /** @type {Map<string, string[][]>} */
  const stems = new Map();
  for (const name of [...names].sort(byName)) {
    const [, stem, digits] = /^(.*\D)(\d{1,9})$/.exec(name) ?? ["", name, ""];
    const ranges = stems.get(stem + (digits && "[")) ?? [];
    const last = ranges.at(-1);
    if (last && String(Number(last.at(-1)) + 1).padStart(last[0].length, "0") === digits) last[1] = digits;
    else ranges.push([digits]);
    stems.set(stem + (digits && "["), ranges);
  }
  const lists = [...stems].map(([stem, ranges]) => stem + ranges.map((range) => range.join("-")).join(",") + (ranges[0][0] && "]"));
  return lists.join(",").replaceAll(/\[(\d+)\]/g, "$1");
}

/**
 * Each word of the query must be in a text, as part of a word. One with brackets or commas is a host list, of which
 * the text must name a node, even if only in a list of its own.
 * @param {string} query
 */
function matcher(query) {
  const tests = query.toLowerCase().split(/\s+/).filter(Boolean).map((word) => {
    const names = new Set(/[[,]/.test(word) ? expand(word) : []);
    return (/** @type {string[]} */ words) => words.some((own) => own.includes(word) || names.has(own));
  });
  return (/** @type {string} */ text) => {
    const words = tests.length ? text.toLowerCase().split(/\s+/).flatMap((word) => [word, ...expand(word)]) : [];
    return tests.every((test) => test(words));
  };
}

/**
 * @param {string} label
 * @param {(matches: (text: string) => boolean) => number} apply Shows the rows that match, and counts them.
 */
function filterBox(label, apply) {
  const input = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter: words, or node[01-03]", ariaLabel: label });
  const outcome = Object.assign(element("span", [], "outcome"), { role: "status" });
  input.oninput = () => {
    const [count, query] = [apply(matcher(input.value)), input.value.trim()];
    outcome.textContent = query && (count ? `${count} ${count > 1 ? "rows match" : "row matches"}.` : `Nothing matches "${query}".`);
  };
  return element("p", [input, " ", outcome], "controls on-screen");
}
