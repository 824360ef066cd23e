// Builds elements. Text only ever becomes text nodes, so nothing from a trial can become markup.
/** @import { Child, Query } from "./page" */
/** @import { Progress } from "./types" */

import { address } from "./api.js";

const SVG_TAGS = new Set(["svg", "path"]);

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child === null || child === undefined) return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/** `selector` is a tag with its classes, such as `div.card`. @param {string} selector @param {Child[]} children */
export function el(selector, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const svg = "http://www.w3.org/2000/svg";
  const element = SVG_TAGS.has(tag) ? document.createElementNS(svg, tag) : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** @template {HTMLElement | SVGElement} E @param {E} element @param {Query} attributes */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    // The content security policy refuses a style attribute, but not the style object.
    if (name === "style") element.style.cssText = String(value ?? "");
    else if (value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  return element;
}

/** @template {Element} E @param {string} selector @param {new () => E} type */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Changes only what differs, so that a refresh keeps the selection, the focus and the scroll position.
 * @param {Node} parent @param {Child} content
 */
export function patch(parent, content) {
  const [old, fresh] = [[...parent.childNodes], nodes(content)];
  for (const surplus of old.slice(fresh.length)) surplus.remove();
  fresh.forEach((node, index) => {
    const before = old[index];
    if (!before) parent.appendChild(node);
    else if (before.isEqualNode(node)) return;
    else if (node instanceof Element && before.cloneNode().isEqualNode(node.cloneNode())) {
      patch(before, [...node.childNodes]);
    } else before.replaceWith(node);
  });
}

/** @param {Child} text @param {string} page @param {Query} [query] */
export function link(text, page, query) {
  return set(el("a", text), { href: address(page, query) });
}

/** Links of which one is in force. @param {[text: string, current: boolean, page: string, query: Query][]} choices */
export function switcher(choices) {
  const choice = (/** @type {(typeof choices)[0]} */ [text, current, page, query]) =>
    set(link(text, page, query), { "aria-current": current ? "true" : null });
  return el("div.switcher", choices.map(choice));
}

/** @param {string} state */
export function badge(state) {
  return set(el("span.badge", state.replaceAll("_", " ")), { "data-state": state });
}

/** @param {string} title @param {Child} aside @param {Child[]} content */
export function card(title, aside, ...content) {
  return el("section.card", el("div.row", el("h2", title), aside), content);
}

/** @param {string} label @param {Child} value @param {Child} [note] */
export function tile(label, value, note) {
  return el("div.card.tile", el("span.muted", label), el("strong", value), el("span.muted", note));
}

/** @param {number} fraction @param {string} [state] */
export function meter(fraction, state = "running") {
  const style = `width: ${(Math.min(1, Math.max(0, fraction)) * 100).toFixed(1)}%`;
  return el("span.meter", set(el("span"), { style, "data-state": state }));
}

/** @param {Progress | null} progress */
export function progressOf(progress) {
  if (!progress) return null;
  const { fraction, message } = progress;
  const bar = typeof fraction === "number" && [meter(fraction), `${Math.round(fraction * 100)}% `];
  return el("span.progress", bar, el("span.muted", message));
}

/**
 * A heading may carry its cells' class after a dot, as in `Cost.number`.
 * @param {string[]} headings @param {Child[][]} rows @param {string} ifEmpty
 */
export function table(headings, rows, ifEmpty) {
  if (!rows.length) return el("p.empty", ifEmpty);
  const columns = headings.map((heading) => heading.split("."));
  const row = (/** @type {string} */ tag, /** @type {Child[]} */ cells) =>
    el(
      "tr",
      cells.map((cell, index) => el([tag, ...(columns[index]?.slice(1) ?? [])].join("."), cell)),
    );
  const head = row(
    "th",
    columns.map(([name]) => name),
  );
  return el(
    "div.scrolls",
    el(
      "table",
      el("thead", head),
      el(
        "tbody",
        rows.map((cells) => row("td", cells)),
      ),
    ),
  );
}

/**
 * A form that goes to the same page with other values of `fields`, and with `kept` as it is.
 * @param {string} page @param {Record<string, string>} query @param {string[]} fields @param {string[]} [kept]
 */
export function filters(page, query, fields, kept = []) {
  const input = (/** @type {string} */ name) =>
    set(el("input"), { name, value: query[name], placeholder: name, "aria-label": name });
  const hidden = kept.map((name) => set(input(name), { type: "hidden" }));
  return set(el("form.filters", fields.map(input), hidden, el("button", "Filter")), { "data-goes-to": page });
}

/** @param {string} page @param {Record<string, string>} query @param {string | null} next */
export function pager(page, query, next) {
  const first = query.after && link("← First page", page, { ...query, after: null });
  return el("div.row.pager", el("span", first), next && link("Next page →", page, { ...query, after: next }));
}
