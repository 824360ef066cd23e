// A month's machine time and money.
/** @import { Page } from "./page" */
/** @import { UsageRow } from "./types" */

import { get } from "./api.js";
import { card, el, link, meter, set, switcher, table, tile } from "./dom.js";
import { count, dollars } from "./format.js";

const MOST_TENANTS = 100;

/** @param {string} month @param {number} step */
function monthAfter(month, step) {
  const first = new Date(`${month}-01T00:00:00Z`);
  first.setUTCMonth(first.getUTCMonth() + step);
  return first.toISOString().slice(0, 7);
}

const hours = (/** @type {UsageRow} */ row) =>
  (row.machine_seconds / 3600).toLocaleString("en-US", { maximumFractionDigits: 1 });
const dearestFirst = (/** @type {UsageRow[]} */ rows) => rows.toSorted((a, b) => b.cost - a.cost);

/** @type {Page} */
export function spend(query) {
  const current = new Date().toISOString().slice(0, 7);
  const month = query.month ?? current;
  const usage = (/** @type {string} */ by) => get("usage", { from: month, to: month, by });
  return async () => {
    const [byDay, byTenant, byPool, tenants] = await Promise.all([
      usage("day"),
      usage("tenant"),
      usage("pool"),
      get("tenants"),
    ]);
    const { total, overhead } = byDay;
    const budgets = new Map(month === current ? tenants.items.map((it) => [it.name, it.monthly_budget]) : []);
    const tenantRows = dearestFirst(byTenant.rows)
      .slice(0, MOST_TENANTS)
      .map((row) => [
        row.tenant === null ? el("span.muted", "overhead") : link(row.tenant, "trials", { tenant: row.tenant }),
        count(row.attempts),
        hours(row),
        dollars(row.cost),
        budgetUsed(row.cost, budgets.get(row.tenant ?? "")),
      ]);
    const poolRows = dearestFirst(byPool.rows).map((row) => [
      row.pool,
      count(row.attempts),
      hours(row),
      dollars(row.cost),
    ]);
    const figures = ["Attempts.number", "Machine hours.number", "Cost.number"];
    const months = [-2, -1, 0, 1].map((step) => monthAfter(month, step)).filter((it) => it <= current);
    const more = byTenant.rows.length > MOST_TENANTS && el("p.muted", "`spillway usage` has the other tenants.");
    return [
      el(
        "div.tiles",
        tile("Spent", dollars(total.cost), `in ${month}, UTC`),
        tile("Overhead", dollars(overhead.cost), "shared machines, booting or idle"),
        tile("Machine hours", hours(total)),
        tile("Attempts", count(total.attempts)),
      ),
      card("By day", switcher(months.map((it) => [it, it === month, "spend", { month: it }])), days(month, byDay.rows)),
      el(
        "div.halves",
        card("By tenant", null, table(["Tenant.name", ...figures, "Budget"], tenantRows, "Nothing was used."), more),
        card("By pool", null, table(["Pool", ...figures], poolRows, "Nothing was used.")),
      ),
    ];
  };
}

/** @param {number} cost @param {number | null | undefined} budget */
function budgetUsed(cost, budget) {
  if (typeof budget !== "number") return null;
  const state = cost >= budget ? "failed" : cost >= budget * 0.8 ? "waiting" : "running";
  return [meter(budget ? cost / budget : 1, state), dollars(budget)];
}

/** @param {string} month @param {UsageRow[]} rows */
function days(month, rows) {
  const length = new Date(Date.parse(`${monthAfter(month, 1)}-01T00:00:00Z`) - 1).getUTCDate();
  const highest = Math.max(...rows.map((row) => row.cost));
  const bar = (/** @type {unknown} */ _, /** @type {number} */ index) => {
    const day = `${month}-${String(index + 1).padStart(2, "0")}`;
    const cost = rows.find((row) => row.day === day)?.cost ?? 0;
    const fill = set(el("i"), { style: `height: ${cost && (cost / highest) * 120}px` });
    return set(el("div", cost > 0 && cost === highest && el("b", dollars(cost)), fill, index + 1), {
      title: `${day}: ${dollars(cost)}`,
    });
  };
  return el("div.days", Array.from({ length }, bar));
}
