// One trial's story, with its log as it is written.
/** @import { Child, Page } from "./page" */
/** @import { Story } from "./types" */

import { get } from "./api.js";
import { badge, card, el, link, progressOf, set, switcher } from "./dom.js";
import { argument, count, dollars, duration, moment } from "./format.js";
import { Log } from "./log.js";

const MOST_JSON_CHARACTERS = 20_000;

/** @type {Page} */
export function trial({ id = "", attempt }) {
  /** @type {Log | undefined} */
  let log;
  return async () => {
    const story = await get("trial", { id });
    const number = Number(attempt ?? story.attempts.at(-1)?.number);
    if (number && log?.attempt !== number) log = new Log(id, number);
    await log?.readOn();
    const attempts = story.attempts.map((it) => it.number);
    const choice =
      attempts.length > 1 &&
      switcher(attempts.map((it) => [`attempt ${it}`, it === number, "trial", { id, attempt: it }]));
    const mayCancel = !story.ended_at && !story.cancel;
    return [
      el(
        "section.card",
        el(
          "div.row",
          el("h1", story.id),
          badge(story.state),
          mayCancel && set(el("button.danger", "Cancel…"), { "data-cancels": id }),
        ),
        el("p.reason", story.reason),
        progressOf(story.progress),
        facts(story),
      ),
      card("Story", null, timeline(story)),
      card("Log", choice, log?.show() ?? el("p.empty", "The trial has not started.")),
      el(
        "div.halves",
        card("Input", null, json(story.input, story.id)),
        card("Output", null, json(story.output, story.id)),
      ),
    ];
  };
}

/** @param {Story} story */
function facts({ task, tenant, batch, queue, dependencies, array, ...story }) {
  const obstacle = dependencies?.stuck_on;
  /** @type {Record<string, Child>} */
  const all = {
    Task: task && link(task, "trials", { task }),
    Tenant: tenant && link(tenant, "trials", { tenant }),
    Batch: batch && link(batch, "trials", { batch }),
    Priority: story.priority,
    "Held up by": obstacle && [link(obstacle.id, "trial", { id: obstacle.id }), `: ${obstacle.summary}`],
    Members: array && `${array.total}: ${array.succeeded} succeeded, ${array.failed} failed, ${array.running} running`,
    "Place in queue": queue && count(queue.place, queue.place_is_lower_bound),
    "Estimated start": moment(queue?.estimated_start ?? null),
    Machine: story.instance_type,
    "Ran for": story.seconds > 0 && duration(story.seconds),
    Cost: story.cost > 0 && dollars(story.cost),
    "Retry of": story.retry_of && link(story.retry_of, "trial", { id: story.retry_of }),
    "Retried as": story.retried_as && link(story.retried_as, "trial", { id: story.retried_as }),
    Image: story.image,
    Arguments: story.args.length > 0 && JSON.stringify(story.args),
    Needs: Object.keys(story.needs).length > 0 && JSON.stringify(story.needs),
    Attached: Object.keys(story.input_files).length > 0 && JSON.stringify(story.input_files),
    Files: story.files,
  };
  const known = Object.entries(all).filter(([, value]) => value);
  return el(
    "dl",
    known.map(([name, value]) => el("div", el("dt", name), el("dd", value))),
  );
}

/** @param {Story} story */
function timeline({ submitted_at, attempts, cancel, ended_at, state }) {
  /** @type {[at: string | null, text: Child][]} */
  const steps = [[submitted_at, "Submitted"]];
  for (const it of attempts) {
    const worker = link(it.worker, "workers", { search: it.worker });
    const revision = it.revision !== null && `, under config revision ${it.revision}`;
    steps.push([it.started_at, [`Attempt ${it.number} started on `, worker, ` in pool ${it.pool}`, revision]]);
    const end = it.ended_like === null ? `: ${it.summary}` : ` as attempt ${it.ended_like} did`;
    if (it.ended_at !== ended_at) steps.push([it.ended_at, `Attempt ${it.number} ended${end}`]);
  }
  if (cancel)
    steps.push([
      cancel.at,
      ["A cancel came", cancel.by && ` from ${cancel.by}`, cancel.reason && `: ${cancel.reason}`],
    ]);
  steps.push([ended_at, badge(state)]);
  const past = steps.filter(([at]) => at).sort(([a], [b]) => Date.parse(a ?? "") - Date.parse(b ?? ""));
  return el(
    "ol.timeline",
    past.map(([at, text]) => el("li", el("span.muted", moment(at)), el("span", text))),
  );
}

/** @param {unknown} value @param {string} id */
function json(value, id) {
  if (value === null) return el("p.empty", "None");
  const text = JSON.stringify(value, null, 2);
  const isLong = text.length > MOST_JSON_CHARACTERS;
  return [
    el("pre", text.slice(0, MOST_JSON_CHARACTERS)),
    isLong && el("p.muted", `\`spillway show --json ${argument(id)}\` has the rest.`),
  ];
}
