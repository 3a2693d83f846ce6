// Ties the page to the API: signing in, refreshing, and what each control does.

/** @import { Network, Payload } from "./api.js" */
import * as api from "./api.js";
import { byId, html, render, reportingTo } from "./dom.js";
import * as format from "./format.js";
import { jobDetails, jobTable } from "./job.js";
import { networkCard } from "./overview.js";

const OVERVIEW_INTERVAL_MS = 5000;
const JOB_INTERVAL_MS = 2000;
const KEY_REFUSED = "That API key was refused.";
const CR_KEPT = "The paste has CR characters. They are sent as pasted, unless you edit the text.";
const CR_LOST =
  "This box drops the CR characters of a paste, so these lines are sent ending in LF alone. " +
  "For a receipt that matches a file, set Source to “A file” and choose it.";

const signInForm = byId("sign-in", HTMLFormElement);
const keyInput = byId("api-key", HTMLInputElement);
const signInError = byId("sign-in-error", HTMLElement);
const signOutButton = byId("sign-out", HTMLElement);
const dashboard = byId("dashboard", HTMLElement);
const overviewError = byId("overview-error", HTMLElement);
const networkCards = byId("networks", HTMLElement);
const recentJobs = byId("recent-jobs", HTMLElement);
const payloadForm = byId("payload", HTMLFormElement);
const networkChoice = byId("payload-network", HTMLSelectElement);
const sourceChoice = byId("payload-source", HTMLSelectElement);
const textInput = byId("payload-text", HTMLTextAreaElement);
const payloadResult = byId("payload-result", HTMLElement);
const payloadError = byId("payload-error", HTMLElement);
const jobPanel = byId("job", HTMLElement);
const jobError = byId("job-error", HTMLElement);

/** @type {Network[]} */
let networks = [];
/** The job on show, while it can still change. @type {string | null} */
let followedJob = null;
/** The last text pasted or dropped, as it was before the textarea turned CRLF and CR into LF. */
let lastPaste = "";
/** Outlasts the paste itself, because an undo can bring that back. */
let wasCrPasted = false;

/** @param {string} name */
function networkNamed(name) {
  return networks.find((network) => network.name.toLowerCase() === name.toLowerCase());
}

/** @param {boolean} isSignedIn */
function showPage(isSignedIn) {
  signInForm.hidden = isSignedIn;
  dashboard.hidden = !isSignedIn;
  signOutButton.hidden = !isSignedIn;
  if (!isSignedIn) keyInput.focus();
}

async function signIn() {
  const key = keyInput.value.trim();
  // Anything else cannot be sent in a header.
  if (!/^[ -~]+$/.test(key)) throw new Error(KEY_REFUSED);
  api.keepKey(key);
  try {
    await loadOverview();
  } catch (error) {
    api.forgetKey();
    throw error;
  }
  signInForm.reset();
  showPage(true);
}

/** @param {string | null} why */
function signOut(why) {
  api.forgetKey();
  followedJob = null;
  for (const form of document.forms) form.reset();
  lastPaste = "";
  wasCrPasted = false;
  showSource();
  for (const message of document.querySelectorAll(".error, .notice")) render(message);
  for (const view of [networkCards, networkChoice, recentJobs, jobPanel]) render(view);
  render(signInError, why);
  showPage(false);
}

async function loadOverview() {
  const [latest, jobs] = await Promise.all([api.networks(), api.recentJobs()]);
  networks = latest;
  render(networkCards, ...networks.map(networkCard));
  render(networkChoice, ...networks.map(({ name }) => html("option", { "data-key": name }, name)));
  render(recentJobs, jobTable(jobs));
}

function refreshOverview() {
  return reportingTo(overviewError, loadOverview);
}

async function refreshJob() {
  const id = followedJob;
  if (id === null) return;
  await reportingTo(jobError, async () => {
    try {
      const timeline = await api.timeline(id);
      if (followedJob !== id) return;
      render(jobPanel, ...jobDetails(timeline, networkNamed(timeline.job.network)));
      if (timeline.job.status === "CONFIRMED") followedJob = null;
    } catch (error) {
      if (followedJob !== id) return;
      if (error instanceof api.ApiError && !error.isTemporary) closeJob();
      throw error;
    }
  });
}

function closeJob() {
  followedJob = null;
  render(jobPanel);
}

/** @param {string} id */
async function openJob(id) {
  closeJob();
  followedJob = id;
  await refreshJob();
}

async function findJob() {
  closeJob();
  await reportingTo(jobError, async () => {
    followedJob = (await api.findJob(byId("job-query", HTMLInputElement).value)).id;
  });
  await refreshJob();
}

/** @param {string} id */
async function downloadReceipt(id) {
  const href = URL.createObjectURL(await api.receipt(id));
  html("a", { href, download: `receipt-${id}.json` }).click();
  // Some browsers read the URL only after the click has returned.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {DataTransfer | null} transfer */
function rememberPaste(transfer) {
  lastPaste = transfer?.getData("text/plain") || lastPaste;
  wasCrPasted ||= lastPaste.includes("\r");
}

function isJustThePaste() {
  return lastPaste.replace(/\r\n?/g, "\n") === textInput.value;
}

function lineEndNotice() {
  if (isJustThePaste()) return lastPaste.includes("\r") ? CR_KEPT : null;
  return wasCrPasted && textInput.value.includes("\n") ? CR_LOST : null;
}

/** Only the source that would be sent is on show. */
function showSource() {
  const isFile = sourceChoice.value === "file";
  byId("text-field", HTMLElement).hidden = isFile;
  byId("file-field", HTMLElement).hidden = !isFile;
  render(byId("line-ends", HTMLElement), isFile ? null : lineEndNotice());
}

function chosenContent() {
  if (sourceChoice.value === "text") {
    return new Blob([isJustThePaste() ? lastPaste : textInput.value]);
  }
  const file = byId("payload-file", HTMLInputElement).files?.[0];
  if (!file) throw new Error("Choose a file first.");
  return file;
}

/** @param {Payload} payload */
async function quote(payload) {
  const { gas, fee, gas_unbatched } = await api.quote(payload);
  const kind = networkNamed(payload.network)?.kind;
  const batched = `${format.work(gas, kind)} (${format.money(fee, kind)})`;
  const plain = format.work(gas_unbatched, kind);
  render(payloadResult, `About ${batched} in a batch of its own, or ${plain} uncompressed.`);
}

/** @param {Payload} payload */
async function publish(payload) {
  const { job, isRepeat } = await api.publish(payload);
  const when = format.time(job.accepted_at);
  const repeat = `This was published before (accepted ${when}), and will not be again.`;
  render(payloadResult, isRepeat ? repeat : "Accepted.");
  await Promise.all([openJob(job.id), refreshOverview()]);
}

/** @param {HTMLFormElement} form @param {(event: SubmitEvent) => void} action */
function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action(event);
  });
}

/** @param {Element} parent @param {string} attribute @param {(value: string) => void} action */
function onClickOf(parent, attribute, action) {
  parent.addEventListener("click", ({ target }) => {
    const control = target instanceof Element ? target.closest(`[${attribute}]`) : null;
    const value = control?.getAttribute(attribute);
    if (value) action(value);
  });
}

/** @param {number} interval @param {() => Promise<void>} refresh */
function repeatWhileVisible(interval, refresh) {
  let isBusy = false;
  const tick = async () => {
    if (isBusy || document.hidden || dashboard.hidden) return;
    isBusy = true;
    await refresh();
    isBusy = false;
  };
  setInterval(tick, interval);
  document.addEventListener("visibilitychange", tick);
  tick();
}

api.keyEvents.addEventListener("refused", () => signOut(KEY_REFUSED));
signOutButton.addEventListener("click", () => signOut(null));
textInput.addEventListener("paste", ({ clipboardData }) => rememberPaste(clipboardData));
textInput.addEventListener("drop", ({ dataTransfer }) => rememberPaste(dataTransfer));
payloadForm.addEventListener("input", () => {
  render(payloadResult);
  render(payloadError);
  showSource();
});
onSubmit(signInForm, () => reportingTo(signInError, signIn));
onSubmit(byId("find-job", HTMLFormElement), findJob);
onSubmit(payloadForm, ({ submitter }) => {
  const send = submitter?.id === "publish" ? publish : quote;
  const mode = byId("payload-mode", HTMLSelectElement).value;
  const network = networkChoice.value;
  render(payloadResult);
  reportingTo(payloadError, () => send({ network, mode, content: chosenContent() }));
});
onClickOf(recentJobs, "data-open", async (id) => {
  await openJob(id);
  byId("job-card", HTMLElement).scrollIntoView({ block: "nearest" });
});
onClickOf(jobPanel, "data-receipt", (id) => reportingTo(jobError, () => downloadReceipt(id)));

showPage(api.hasKey());
repeatWhileVisible(OVERVIEW_INTERVAL_MS, refreshOverview);
repeatWhileVisible(JOB_INTERVAL_MS, refreshJob);
