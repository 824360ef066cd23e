// Reads every screen, with names, inputs and logs that are awkward to show.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { aws } from "./aws.js";
import { cli, finish, fitsAPhone, opens, page, reaches, refreshes, sees, startUi, submit, until } from "./user.js";

const MARKUP = `<img src=x onerror="window.broken=1"></td>&amp; '#?/ é`;
const SENT = '{"z":1,"10":"a","2":"b","lr":1.0,"e":1e400,"input":{"output":[]}}';
const SPACED = "two  spaces";
const long = (end: number) => `2026-03-02/session-7/camera-front-left/take-${end}`;
const texts = (selector: string) => page.locator(selector).allInnerTexts();

async function downloads(name: string): Promise<string> {
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name }).click()]);
  return readFileSync(await file.path(), "utf8");
}

const name = JSON.stringify(MARKUP);
submit(
  `{"id":${name},"task":"talk","tenant":${name},"batch":${name},"input":${SENT}}`,
  { id: "fit", task: "fit", array: 5 },
  { id: "prepare", task: "step", batch: "steps" },
  { id: "pose", task: "break", batch: "steps", files: { in: { trial: "prepare" } } },
  { id: "report", task: "step", batch: "steps", after: ["pose"], after_any: ["prepare"] },
  { id: SPACED, task: "step", tenant: "lab-1", needs: { gpus: 1 } },
  ...Array.from({ length: 60 }, (_, end) => ({ id: long(end), task: "step", tenant: "lab-1", batch: "takes" })),
);
await reaches("report", "failed");
await reaches("fit", "failed");
cli("retry", "pose");
await reaches("report-retry-1", "failed");
const ui = await startUi();
await page.goto(ui.origin);
await sees("#trouble", "with its token");
await page.goto(ui.url);

// The overview has all nine warnings, and tells queues apart by their needs.
await sees(".pools", "1 busy");
await sees(".pools", "A10G");
await sees(".tiles", "1 cloud machine desired");
await sees("td", /lab-1 \/ step\s*1 GPU/);
await page.getByText("5 more warnings").click();
await refreshes("status");
assert.equal(await page.locator(".notice:visible").count(), 9);
assert.equal(await page.locator(".problem").count(), 0);
assert.ok(!page.url().includes("token"));

// A trial shows what was sent, and its log stands still for whoever scrolls up.
await opens("trials", { state: "running" });
await sees("td", `40% ${MARKUP}`);
await page.getByRole("link", { name: MARKUP }).click();
await sees("h1", MARKUP);
assert.deepEqual(await texts("pre"), [SENT]);
await sees(".log", "<script>window.broken=1</script>");
assert.ok(!(await page.locator(".log").innerText()).includes("[31m"));
const line = page.locator(".log div div").filter({ hasText: /^1000$/ });
await line.scrollIntoViewIfNeeded();
await sees("p", "Paused while you read");
const place = await line.boundingBox();
writeFileSync("go-on", "");
await until("more of the log", () => JSON.stringify(cli("logs", MARKUP, "--tail", "1")).includes("a later line"));
await refreshes("trial");
assert.deepEqual(await line.boundingBox(), place);
await page.locator(".log").evaluate((log) => log.scrollTo(0, 0));
await sees(".log", "a later line");

aws.fate = (call) => (call.includes("GetLogEvents") ? "reset" : undefined);
await page.reload();
await sees(".problem", "The log could not be read. AWS cannot be reached.");
assert.equal(await page.getByText("Nothing has been written").count(), 0);
aws.fate = () => undefined;
await sees(".log", "a later line");

// An id is found by a part, shown whole, and copied as it is.
async function finds(text: string): Promise<void> {
  await page.keyboard.press("/");
  await page.keyboard.type(text);
  await page.keyboard.press("Enter");
}
await finds("LEFT/take-5");
await until("the search", async () => (await texts("td.lead")).length === 11);
assert.ok((await texts("td.lead")).includes(long(59)));
assert.ok(
  await page.locator("td.lead .name").evaluateAll((all) => all.every((it) => it.scrollWidth <= it.clientWidth)),
);
await finds("spaces");
await sees("td.lead", "spaces");
await page.locator("td.lead .name").selectText();
await finds(await page.evaluate(() => String(getSelection())));
await sees("h1", "spaces");
await finds("nothing like it");
await sees(".empty", "No trial matches the filter");
await opens("workers", { search: "nothing like it" });
await sees(".empty", "No worker matches the filter");

// A list keeps its place and its focus through new rows, a reload and Back.
await opens("trials");
const link = page.getByRole("link", { name: long(15), exact: true });
const hasFocus = () => link.evaluate((it) => it === document.activeElement);
await link.focus();
submit({ id: "newest", task: "step", tenant: "lab-1" });
await sees("td.lead", "newest");
assert.ok(await hasFocus());
const scrolled = await page.evaluate(() => scrollY);
assert.ok(scrolled > 500);
await page.reload();
await page.waitForFunction((y) => scrollY === y, scrolled);
await page.keyboard.press("Enter");
await sees("h1", long(15));
await page.goBack();
await page.waitForFunction((y) => scrollY === y, scrolled);
assert.ok(await hasFocus());

// A batch has its failures by cause, and results that sort as numbers and keep their digits.
await opens("batches");
await sees("tr", /fit\s*failed\s*3 of 5, 2 failed/);
await page.getByRole("link", { name: "fit", exact: true }).click();
await sees("tr", /^2.*CUDA out of memory at step 3fit\[3\]$/);
const losses = () => texts(".results td:nth-child(3)").then((all) => all.join());
for (const order of ["9e-1,2,10.0,,", "10.0,2,9e-1,,"]) {
  await page.getByRole("link", { name: "output.loss" }).click();
  await until(order, async () => (await losses()) === order);
}
assert.match(await downloads("Download CSV"), /^id,index,.*output\.loss\nfit\[0\],0,succeeded,.*,10\.0\n/);

// A pipeline names the step that holds it up, a retry stands for its original, and both are one story.
await opens("trial", { id: "prepare" });
await sees(".notice", /Held up by pose-retry-1 failed.*no such camera/);
assert.deepEqual(await texts(".step b"), ["prepare", "pose-retry-1", "report-retry-1"]);
assert.equal(await downloads("who.html"), "prepare\n");
await opens("trial", { id: MARKUP });
await sees("dl div", /^Peak memory\d+ MiB$/);
await opens("trial", { id: "pose" });
await sees(".story", "Retried as pose-retry-1");
await sees(".file", "the output of prepare");

// A reason has local times and no backticks, and says nothing twice. A cancel that is under way shows.
cli("batch", "hold", "takes");
await opens("batch", { name: "takes" });
await sees(".reason code", "spillway batch resume takes");
const hour = (new Date(cli("batch", "show", "takes").held_at).getUTCHours() + 9) % 24;
await sees(".reason", new RegExp(`held at \\w+ \\d+, 0?${hour}:\\d\\d:\\d\\d, by hand; run spillway`));
cli("cancel", "newest", "--by", "ada");
await opens("trials", { state: "cancelled" });
await sees("td.text", /^by ada$/);

await opens("timeline");
await sees(".reasons", /Came .* waiting with no free worker/);
for (const doing of ["booting", "busy"])
  await page.locator(`.bar [data-state=${doing}]`).waitFor({ state: "attached" });
assert.equal(await page.locator(".bar [data-state=unknown]").count(), 0);
await opens("spend");
await sees("tr", /^unspent.*\$25\.00$/);
await sees(".tile", /Machine time(\d+m )?\d+s/);

await page.setViewportSize({ width: 390, height: 800 });
const screens: [string, Record<string, string>?][] = [
  ...["overview", "trials", "batches", "services", "workers", "timeline", "decisions", "tenants"].map(
    (it): [string] => [it],
  ),
  ["trial", { id: MARKUP }],
  ["tenant", { name: MARKUP }],
  ["trial", { id: "prepare" }],
  ["batch", { name: "fit" }],
  ["spend"],
];
for (const [screen, query] of screens) {
  await opens(screen, query);
  await page.getByText("Loading…").first().waitFor({ state: "detached" });
  await fitsAPhone();
}
const days = await page.locator(".days span:visible").evaluateAll((all) => all.map((it) => it.getBoundingClientRect()));
assert.ok(days.length >= 5 && days.slice(1).every((day, before) => day.left >= (days[before]?.right ?? 0)));

await opens("tenant", { name: "lab-l" });
await sees("main", /not found.*check its spelling/s);

cli("cancel", MARKUP);
await opens("trials", { tenant: MARKUP });
await sees("tr", /cancelling.*is ending its processes/);
await finish();
