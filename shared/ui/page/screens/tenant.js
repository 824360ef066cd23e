// One tenant: its limits, its wallet, and its bill.
/** @import { Page } from "../page" */
/** @import { Tenant, Usage, Wallet } from "../types" */

import { get } from "../core/api.js";
import { Aside } from "../core/aside.js";
import { el } from "../core/dom.js";
import { dollars, ofLimit } from "../core/format.js";
import { screen } from "../core/refresh.js";
import { action } from "../parts/actions.js";
import { bill, statement } from "../parts/bill.js";
import { budgetUsed } from "../parts/budget.js";
import { card, facts, headline, link, switcher } from "../parts/widgets.js";

const UNKNOWN =
  "No tenant of this name has settings, runs trials or has spent money this month, so check its spelling. " +
  "A new one gets the config's defaults.";

/** The ledger's days are UTC. */
function periods() {
  const today = new Date().toISOString().slice(0, 10);
  const before = new Date(Date.parse(`${today.slice(0, 7)}-01`) - 1).toISOString();
  return new Map(Object.entries({ today, "this month": today.slice(0, 7), "last month": before.slice(0, 7) }));
}

/** @type {Page} */
export function tenant(query) {
  const { name = "", period = "this month" } = query;
  const from = periods().get(period);
  /** @type {Aside<Usage>} */
  const usage = new Aside("The bill", 15_000);
  /** @type {Aside<Wallet>} */
  const wallet = new Aside("The wallet", 15_000);

  async function load() {
    const it = (await get("tenants", { tenant: name })).items.find((it) => it.name === name);
    if (it) usage.poke(() => get("usage", { tenant: name, from, to: from, by: "trial,pool" }));
    if (it && it.balance !== null) wallet.poke(() => get("wallet", { tenant: name, from }));
    const isBlank = it && !it.running && !Number(it.spent) && !it.overridden.length && it.balance === null;
    const isKnown = !isBlank || (await get("tenants")).items.some((it) => it.name === name);
    return { it, isKnown };
  }

  return screen(3000, load, ({ it, isKnown }) => {
    if (!it) return el("p.empty", "The address names no tenant.");
    const choice = switcher([...periods().keys()].map((it) => [it, it === period, "tenant", { name, period: it }]));
    const lines = usage.show((value) => bill(value, query));
    return [
      standing(it, isKnown),
      !isKnown && el("p.empty", UNKNOWN),
      el(
        "div.halves",
        card("Bill", choice, lines),
        it.balance !== null && card("Wallet", null, wallet.show(statement)),
      ),
    ];
  });
}

/** It stays the same until a payment is known to be counted, so that one in doubt cannot count twice. @param {string} name */
function payment(name) {
  const key = `payment ${name}`;
  const id = sessionStorage.getItem(key) ?? `page-${crypto.randomUUID()}`;
  sessionStorage.setItem(key, id);
  return { values: { id }, whenDone: () => sessionStorage.removeItem(key) };
}

/** @param {Tenant} it @param {boolean} isKnown */
function standing(it, isKnown) {
  const { name, max_running, max_workers, weight, monthly_budget, budget_action, dedicated, prepaid } = it;
  const values = { max_running, max_workers, weight, monthly_budget, budget_action, dedicated, prepaid };
  const actions = [
    prepaid && action("credit_tenant", { name, ...payment(name) }),
    action("limit_tenant", { name, values }),
    it.overridden.some((key) => !["suspended", "prepaid"].includes(key)) && action("reset_tenant", { name }),
    action(it.suspended ? "resume_tenant" : "suspend_tenant", { name }),
  ];
  return headline(
    name,
    isKnown ? it.state : "not_found",
    actions,
    facts({
      Balance: it.balance !== null && el("b", dollars(it.balance)),
      Running: link(ofLimit(it.running, max_running), "trials", { tenant: name }),
      [dedicated ? "Dedicated machines" : "Machines"]: link(ofLimit(it.machines, max_workers), "workers", {
        tenant: name,
      }),
      "This month": dollars(it.spent),
      Budget: budgetUsed(it.spent, monthly_budget),
      "At its budget": monthly_budget !== null && it.budget_action.replaceAll("_", " "),
      Weight: weight,
      "Set over the config": it.overridden.join(", "),
    }),
  );
}
