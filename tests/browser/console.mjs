// Drives the console in Chromium, against a fresh `l1w dev` at L1W_URL whose network `local` has
// EXPLORER as its explorer_url.

/** @import { Locator, Request } from "playwright-core" */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { mkdtemp, readFile, rm, truncate, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chromium } from "playwright-core";

const EXPLORER = "https://explorer.example/tx/";
const REPEAT = "was published before";
const HOSTILE = `"'><script>window.ran=1</script><img src=x onerror="window.ran=1">&amp;/../?#`;

const { L1W_URL, L1W_API_KEY, CHROMIUM } = process.env;
assert(L1W_URL && L1W_API_KEY && CHROMIUM, "set L1W_URL, L1W_API_KEY and CHROMIUM");
const { origin } = new URL(L1W_URL);
const apiKey = L1W_API_KEY;

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
  ],
});
const scratch = await mkdtemp(join(tmpdir(), "l1w-console-"));
const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"] });
context.setDefaultTimeout(15_000);
const page = await context.newPage();

/** What must never happen, whichever check is running. @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(`page error: ${error.message}`));
context.on("request", (request) => {
  const url = request.url();
  if (new URL(url).origin !== origin) faults.push(`request to ${url}`);
  if (url.includes(apiKey)) faults.push("the API key is in a URL");
});
await context.route(
  (url) => url.origin !== origin,
  (route) => route.abort(),
);
await page.exposeFunction("reportFault", (/** @type {string} */ fault) => faults.push(fault));
await page.addInitScript(() => {
  document.addEventListener("securitypolicyviolation", ({ violatedDirective }) =>
    Reflect.get(window, "reportFault")(`CSP violation: ${violatedDirective}`),
  );
});

const networks = page.locator("#networks");
const jobPanel = page.locator("#job");
const keyInput = page.getByLabel("API key");
const textInput = page.getByRole("textbox", { name: "Text" });
const modeChoice = page.getByLabel("Mode");
const result = page.locator("#payload-result");
const lineEnds = page.locator("#line-ends");

/** @param {string} name */
function button(name) {
  return page.getByRole("button", { name, exact: true });
}

/** @param {Locator} area @param {string | RegExp} text */
function shows(area, text) {
  return area.getByText(text).first().waitFor();
}

/** @param {string} path */
async function read(path) {
  const response = await fetch(origin + path, { headers: { Authorization: `Bearer ${apiKey}` } });
  assert.equal(response.status, 200, path);
  return response.json();
}

/** @param {string} path @param {object} json @param {number} status */
function answer(path, json, status = 200) {
  return page.route(
    (url) => url.pathname === path,
    (route) => route.fulfill({ status, json }),
  );
}

/** @param {string} key */
async function signIn(key) {
  await keyInput.fill(key);
  await button("Sign in").click();
}

/** @param {string} idOrKey */
async function find(idOrKey) {
  await page.getByLabel("Job id or idempotency key").fill(idOrKey);
  await button("Find").click();
}

/** @param {string | Buffer} bytes */
function sha256(bytes) {
  return createHash("sha256").update(bytes).digest("hex");
}

async function jobCount() {
  return (await read("/v1/jobs")).jobs.length;
}

/** Publishes what the form holds, and gives the job's id. @param {string} message */
async function publish(message = "Accepted.") {
  const [response] = await Promise.all([
    page.waitForResponse((response) => response.url() === `${origin}/v1/jobs` && response.ok()),
    button("Publish").click(),
  ]);
  await shows(result, message);
  return (await response.json()).id;
}

/** The hash in the receipt of a job that is on show. @param {string} id */
async function receiptHash(id) {
  await page.locator(`[data-receipt="${id}"]`).waitFor();
  return (await read(`/v1/jobs/${id}/receipt`)).sha256;
}

/** The bodies that the page posts during `steps`. @param {() => Promise<unknown>} steps */
async function postedDuring(steps) {
  /** @type {unknown[]} */
  const bodies = [];
  /** @param {Request} request */
  const keep = (request) => request.method() === "POST" && bodies.push(request.postDataJSON());
  page.on("request", keep);
  await steps();
  page.off("request", keep);
  return bodies;
}

/** Replaces the text by way of the clipboard. @param {string} text */
async function paste(text) {
  await page.evaluate((text) => navigator.clipboard.writeText(text), text);
  await textInput.press("ControlOrMeta+a");
  await textInput.press("ControlOrMeta+v");
}

/** @param {string} text */
async function drop(text) {
  await textInput.clear();
  const box = await textInput.boundingBox();
  assert(box);
  const data = { items: [{ mimeType: "text/plain", data: text }], dragOperationsMask: 1 };
  const devtools = await context.newCDPSession(page);
  for (const type of /** @type {const} */ (["dragEnter", "dragOver", "drop"])) {
    await devtools.send("Input.dispatchDragEvent", { type, x: box.x + 20, y: box.y + 20, data });
  }
  await devtools.detach();
}

/** @param {Buffer} bytes @param {number} size Zeros, which take no disk, make up the rest. */
async function chooseFile(bytes, size = bytes.length) {
  const path = join(scratch, crypto.randomUUID());
  await writeFile(path, bytes);
  await truncate(path, size);
  await page.getByLabel("Source").selectOption("file");
  await page.getByLabel("File", { exact: true }).setInputFiles(path);
}

function storage() {
  return page.evaluate(() => ({
    tab: Object.values(sessionStorage),
    lasting: localStorage.length + document.cookie.length,
  }));
}

/** @param {string} name @param {() => Promise<void>} steps */
async function check(name, steps) {
  await steps();
  assert.equal(await page.evaluate(() => "ran" in window), false, "hostile text ran");
  assert.equal(await page.locator("body script, img, [onerror]").count(), 0, "text became markup");
  assert.deepEqual(faults, []);
  await page.unrouteAll();
  console.log(`ok: ${name}`);
}

try {
  await check("a wrong key is refused", async () => {
    const response = await page.goto(`${origin}/console`);
    assert.match(response?.headers()["content-security-policy"] ?? "", /default-src 'none'/);
    await signIn("wrong");
    await shows(page.getByRole("alert"), "refused");
    assert.equal(await page.locator("#dashboard").isVisible(), false);
    assert.deepEqual(await storage(), { tab: [], lasting: 0 });
  });

  await check("the right key shows the lane, its balance and its budget", async () => {
    await signIn(apiKey);
    await shows(networks, (await read("/v1/overview")).networks[0].lanes[0].sender);
    assert.match(await networks.innerText(), /Balance\s+[1-9][\d,.]* ETH/);
    assert.match(await networks.innerText(), /of a [\d,.]+ ETH budget/);
    assert.deepEqual(await storage(), { tab: [apiKey], lasting: 0 });
  });

  await check("a hostile payload is quoted, published once and confirmed", async () => {
    await textInput.fill(HOSTILE);
    await button("Quote").click();
    await shows(result, /About [\d,]+ gas/);
    assert.deepEqual((await read("/v1/jobs")).jobs, []);

    await button("Publish").dblclick();
    await shows(jobPanel, /^CONFIRMED$/);
    const { jobs } = await read("/v1/jobs");
    assert.equal(jobs.length, 1);
    assert.equal(await jobPanel.locator("li time").count(), 5);
    const link = jobPanel.getByRole("link");
    assert.equal(await link.getAttribute("href"), EXPLORER + jobs[0].tx_hash);
    assert.equal(await link.getAttribute("rel"), "noopener noreferrer");
  });

  const [job] = (await read("/v1/jobs")).jobs;
  const timelinePath = `/v1/jobs/${job.id}/timeline`;

  await check("the receipt downloads, and is for the typed bytes", async () => {
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      button("Download receipt").click(),
    ]);
    const receipt = JSON.parse(await readFile(await download.path(), "utf8"));
    assert.deepEqual(receipt, await read(`/v1/jobs/${job.id}/receipt`));
    assert.equal(receipt.sha256, sha256(HOSTILE));
  });

  await check("hostile text is looked up as a key, intact", async () => {
    const [request] = await Promise.all([page.waitForRequest(/key=/), find(HOSTILE)]);
    assert.equal(new URL(request.url()).searchParams.get("key"), HOSTILE);
    await shows(page.locator("#job-error"), "no such job");
    await find(job.id);
    await shows(jobPanel, job.tx_hash);
  });

  await check("a refresh keeps focus, selection and typed text", async () => {
    const overview = await read("/v1/overview");
    const [lane] = overview.networks[0].lanes;
    await textInput.fill("half a thought");
    await button(job.id).focus();
    await networks
      .getByText(lane.sender)
      .evaluate((node) => getSelection()?.selectAllChildren(node));
    Object.assign(lane, { waiting: 7, reason: "fee_above_cap", balance: "1234567890000000000000" });
    await answer("/v1/overview", overview);
    await answer("/v1/jobs", { jobs: [{ ...job, id: "newer" }, job] });

    for (const text of ["7 jobs", "above the cap", "1,234.5678 ETH"]) await shows(networks, text);
    assert.equal(await page.locator(":focus").innerText(), job.id);
    assert.equal(await page.evaluate(() => String(getSelection())), lane.sender);
    assert.equal(await textInput.inputValue(), "half a thought");
  });

  await check("savings count confirmed batches, in the network's units", async () => {
    const [network] = (await read("/v1/overview")).networks;
    const batch = { ...network.batches[0], cost: { gas: 100, fee: "1500" }, gas_unbatched: 400 };
    const batches = [batch, { ...batch, gas_unbatched: 0 }, { ...batch, status: "MEMPOOL" }, batch];
    await answer("/v1/overview", { networks: [{ ...network, kind: "bitcoin", batches }] });
    await page.reload();
    await shows(networks, "600 vbytes (75%) over 2 recent batches");
    await shows(networks, "0.000015 BTC");
  });

  await check("hostile answers stay text, and fit a phone", async () => {
    const [network] = (await read("/v1/overview")).networks;
    const [name, sender, reason, tx_hash, detail] = [
      "name",
      "sender",
      "reason",
      "hash",
      "detail",
    ].map((field) => `${field} ${HOSTILE}`);
    const lanes = [{ ...network.lanes[0], sender, reason }];
    const batches = [{ ...network.batches[0], tx_hash }];
    const explorer_url = "javascript:window.ran=1//https://";
    const hostileJob = { ...job, network: name, reason, tx_hash, tx_hashes: [tx_hash] };
    await answer("/v1/overview", {
      networks: [{ ...network, name, explorer_url, lanes, batches }],
    });
    await answer("/v1/jobs", { jobs: [hostileJob] });
    await answer(timelinePath, { ...(await read(timelinePath)), job: hostileJob });
    await answer("/v1/quote", { title: HOSTILE, status: 400, detail }, 400);
    await page.setViewportSize({ width: 360, height: 740 });
    await page.reload();

    for (const text of [name, sender, reason]) await shows(networks, text);
    await networks.getByTitle(tx_hash).waitFor();
    await button(job.id).click();
    for (const text of [name, reason, tx_hash]) await shows(jobPanel, text);
    await textInput.fill("anything");
    await button("Quote").click();
    await shows(page.getByRole("alert"), detail);
    assert.equal(await page.locator("a").count(), 0, "a javascript: explorer became a link");
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  });

  await check("a 401 returns to the key form", async () => {
    await answer("/v1/quote", { detail: "revoked" }, 401);
    await button("Quote").click();
    await keyInput.waitFor();
    assert.deepEqual(await storage(), { tab: [], lasting: 0 });
  });

  await check("signing out leaves nothing behind", async () => {
    await signIn(apiKey);
    await button(job.id).click();
    await shows(jobPanel, job.tx_hash);
    await button("Sign out").click();
    assert.equal(await keyInput.inputValue(), "");
    assert(!(await page.content()).includes(job.id));
    assert.deepEqual(await storage(), { tab: [], lasting: 0 });
  });

  await page.setViewportSize({ width: 1280, height: 800 });
  await signIn(apiKey);

  await check("a lost answer, then a reload, a sign-in or a new tab, makes one job", async () => {
    const before = await jobCount();
    await page.route(`${origin}/v1/jobs`, async (route) => {
      await route.fetch();
      await route.abort();
    });
    await textInput.fill("only once");
    await button("Publish").click();
    await shows(page.getByRole("alert"), "did not answer");
    assert.equal(await jobCount(), before + 1);
    await page.unrouteAll();

    await page.reload();
    await shows(networks, "Balance");
    await textInput.fill("only once");
    await publish(REPEAT);

    await button("Sign out").click();
    await signIn(apiKey);
    await textInput.fill("only once");
    await publish(REPEAT);

    const tab = await context.newPage();
    await tab.goto(`${origin}/console`);
    await tab.getByLabel("API key").fill(apiKey);
    await tab.getByRole("button", { name: "Sign in" }).click();
    await tab.getByRole("textbox", { name: "Text" }).fill("only once");
    await tab.getByRole("button", { name: "Publish" }).click();
    await shows(tab.getByRole("status"), REPEAT);
    await tab.close();
    assert.equal(await jobCount(), before + 1);
    assert.deepEqual(await storage(), { tab: [apiKey], lasting: 0 });

    await modeChoice.selectOption("anchor");
    await publish();
    assert.equal(await jobCount(), before + 2);
  });

  await check("a text whose job was cancelled is published, once", async () => {
    const before = await jobCount();
    // A real cancellation would race with the batcher, so the first key gets its answer here.
    /** @type {string | undefined} */
    let cancelledKey;
    await page.route(`${origin}/v1/jobs`, (route) => {
      const key = route.request().headers()["idempotency-key"];
      cancelledKey ??= key;
      return key === cancelledKey ? route.fulfill({ status: 410, json: {} }) : route.continue();
    });
    for (const message of ["Accepted.", REPEAT]) {
      await page.reload();
      await shows(networks, "Balance");
      await textInput.fill("second thoughts");
      await publish(message);
    }
    assert.equal(await jobCount(), before + 1);
  });

  await check("an anchor sends only its hash, to quote and to publish", async () => {
    await modeChoice.selectOption("anchor");
    await textInput.fill("a secret");
    const bodies = await postedDuring(async () => {
      await button("Quote").click();
      await shows(result, "About");
      await publish();
    });
    const digest = sha256("a secret");
    assert.deepEqual(bodies, [
      { network: "local", mode: "anchor", items: [{ digest }] },
      { network: "local", mode: "anchor", digest },
    ]);
  });

  await check("a paste or a drop keeps its CRs, and an edit says that they are lost", async () => {
    await modeChoice.selectOption("anchor");
    for (const enter of [paste, drop]) {
      const text = `${enter.name}\r\ncafé\rend\r\n`;
      await enter(text);
      assert.equal(await receiptHash(await publish()), sha256(text));
      await shows(lineEnds, "sent as pasted");
    }
    await textInput.press("ControlOrMeta+End");
    await textInput.press("x");
    await shows(lineEnds, /LF alone.*A file/);

    await paste("same\r\nlines");
    await paste("same\nlines");
    assert.equal(await lineEnds.innerText(), "");
    assert.deepEqual(await postedDuring(publish), [
      { network: "local", mode: "anchor", digest: sha256("same\nlines") },
    ]);
  });

  await check("a file is used in place of the text, byte for byte", async () => {
    const bytes = Buffer.from("\xef\xbb\xbfone\r\ntwo\r\n\x00\xff", "latin1");
    await textInput.fill("not this");
    await chooseFile(bytes);
    assert.equal(await textInput.isVisible(), false);
    const items = { embed: { data: bytes.toString("base64") }, anchor: { digest: sha256(bytes) } };
    for (const [mode, item] of Object.entries(items)) {
      await modeChoice.selectOption(mode);
      const bodies = await postedDuring(async () => {
        assert.equal(await receiptHash(await publish()), sha256(bytes));
      });
      assert.deepEqual(bodies, [{ network: "local", mode, ...item }]);
    }
  });

  await check("a file that is empty or too large is refused, and not sent", async () => {
    for (const { mode, size, message } of [
      { mode: "embed", size: 0, message: "empty" },
      { mode: "embed", size: 256 * 1024 + 1, message: "over 256 KiB" },
      { mode: "anchor", size: 256 * 1024 * 1024 + 1, message: "l1w embed --anchor" },
    ]) {
      await modeChoice.selectOption(mode);
      await chooseFile(Buffer.of(), size);
      const bodies = await postedDuring(async () => {
        await button("Publish").click();
        await shows(page.getByRole("alert"), message);
      });
      assert.deepEqual(bodies, []);
    }
    await modeChoice.selectOption("embed");
    await chooseFile(Buffer.of(), 256 * 1024);
    await publish();
  });

  await check("a page that cannot hash, as over plain HTTP, sends nothing", async () => {
    await page.reload();
    await shows(networks, "Balance");
    await page.evaluate(() => Reflect.deleteProperty(Crypto.prototype, "subtle"));
    await textInput.fill("another secret");
    for (const [mode, action] of [
      ["anchor", "Quote"],
      ["anchor", "Publish"],
      ["embed", "Publish"],
    ]) {
      await modeChoice.selectOption(mode);
      const bodies = await postedDuring(async () => {
        await button(action).click();
        await shows(page.getByRole("alert"), "HTTPS");
      });
      assert.deepEqual(bodies, []);
    }
  });
} finally {
  for (const fault of faults) console.error(fault);
  await browser.close();
  await rm(scratch, { recursive: true });
}
