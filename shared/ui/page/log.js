// Follows the end of one attempt's log.

import { get } from "./api.js";
import { el } from "./dom.js";
import { argument } from "./format.js";

const MOST_LINES = 2000;
const MOST_CHARACTERS = 2000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: terminal colours begin with the escape character
const TERMINAL_CODES = /\u001b\[[0-9;?]*[A-Za-z]/g;

export class Log {
  /** @type {string[]} */
  #lines = [];
  /** @type {string | null} */
  #after = null;
  #problem = "";

  /** @param {string} id @param {number} attempt */
  constructor(id, attempt) {
    this.id = id;
    this.attempt = attempt;
  }

  /** A log that cannot be read does not hide the rest of the story. */
  async readOn() {
    const { id, attempt } = this;
    try {
      let page = this.#after ? await get("logs", { id, attempt, after: this.#after }) : null;
      // Behind a flood, jump to its end.
      if (!page || page.lines.length >= MOST_LINES) {
        page = await get("logs", { id, attempt, tail: MOST_LINES });
        this.#lines = [];
      }
      this.#lines = [...this.#lines, ...page.lines.map((line) => tidy(line.text))].slice(-MOST_LINES);
      [this.#after, this.#problem] = [page.next, ""];
    } catch (error) {
      this.#problem = String(error);
    }
  }

  show() {
    const lines = this.#lines.map((line) => el(line.startsWith("[spillway] ") ? "div.muted" : "div", line || " "));
    const all = `\`spillway logs --attempt ${this.attempt} ${argument(this.id)}\``;
    return [
      lines.length ? el("div.log", el("div", lines)) : el("p.empty", "Nothing has been written yet."),
      lines.length === MOST_LINES && el("p.muted", `These are the last ${MOST_LINES} lines. ${all} has them all.`),
      this.#problem && el("p.bad-text", this.#problem),
    ];
  }
}

/** As a terminal would leave it: a progress bar's last state, and no colour codes. @param {string} line */
function tidy(line) {
  const last = line.replace(TERMINAL_CODES, "").split("\r").findLast(Boolean) ?? "";
  return last.length > MOST_CHARACTERS ? `${last.slice(0, MOST_CHARACTERS)}…` : last;
}
