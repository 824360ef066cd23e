// Shows the page that the address names, and keeps it fresh while it can be seen.
/** @import { Page } from "./page" */

import { address, cancel, takeToken } from "./api.js";
import { decisions } from "./decisions.js";
import { el, find, patch } from "./dom.js";
import { overview } from "./overview.js";
import { spend } from "./spend.js";
import { trial } from "./trial.js";
import { trials } from "./trials.js";
import { workers } from "./workers.js";

/** Each page with the milliseconds between its refreshes. @type {Map<string, [Page, number]>} */
const PAGES = new Map([
  ["overview", [overview, 2000]],
  ["trials", [trials, 3000]],
  ["trial", [trial, 1500]],
  ["workers", [workers, 3000]],
  ["decisions", [decisions, 3000]],
  ["spend", [spend, 30_000]],
]);

const main = find("main", HTMLElement);
const trouble = find("#trouble", HTMLElement);
const dialog = find("dialog", HTMLDialogElement);
let visit = 0;

async function show() {
  takeToken();
  const own = ++visit;
  const [name = "", query] = location.hash.slice(1).split(/\?(.*)/s);
  const [page, interval] = PAGES.get(name) ?? [overview, 2000];
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.getAttribute("href")?.startsWith(`#${name || "overview"}`) ? "page" : null;
  }
  main.replaceChildren(el("p.empty", "Loading…"));
  const content = page(Object.fromEntries(new URLSearchParams(query)));
  while (own === visit) {
    const began = performance.now();
    try {
      const fresh = await content();
      if (own !== visit) return;
      patch(main, fresh);
      trouble.hidden = true;
    } catch (error) {
      if (own !== visit) return;
      main.querySelector(":scope > .empty")?.remove();
      trouble.textContent = error instanceof Error ? error.message : String(error);
      trouble.hidden = false;
    }
    // Every read is billed, so a large deployment is read less often and a hidden tab not at all.
    await new Promise((resolve) => setTimeout(resolve, Math.max(interval, 4 * (performance.now() - began))));
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}

/** @param {string} id */
function askToCancel(id) {
  const [form, problem] = [find("dialog form", HTMLFormElement), find("#cancel-error", HTMLElement)];
  form.reset();
  problem.textContent = "";
  find("#cancel-id", HTMLElement).textContent = id;
  form.onsubmit = (event) => {
    event.preventDefault();
    cancel(id, find("dialog input", HTMLInputElement).value).then(
      () => dialog.close(),
      (error) => problem.replaceChildren(`Not cancelled: ${error.message}`),
    );
  };
  dialog.showModal();
}

find("#keep", HTMLElement).onclick = () => dialog.close();
document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.cancels) askToCancel(target.dataset.cancels);
});
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || !form.dataset.goesTo) return;
  event.preventDefault();
  const values = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  location.hash = address(form.dataset.goesTo, Object.fromEntries(values));
});
addEventListener("hashchange", show);
show();
