// The list of recent jobs, and the timeline of one.

/** @import { Job, Network, Timeline } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { html, statusBadge, table, transactionLink } from "./dom.js";
import * as format from "./format.js";

/** @param {Job[]} jobs */
export function jobTable(jobs) {
  if (jobs.length === 0) return html("p", { class: "note" }, "No jobs yet.");
  const opener = (/** @type {Job} */ { id }) =>
    html("button", { type: "button", class: "link", "data-open": id }, html("code", {}, id));
  return table("Recent jobs", jobs, (job) => job.id, [
    { title: "Accepted", cell: (job) => format.time(job.accepted_at) },
    { title: "Status", cell: (job) => statusBadge(job.status) },
    { title: "Job", cell: opener },
    { title: "Network", cell: (job) => job.network },
    { title: "Mode", cell: (job) => job.mode },
  ]);
}

/** @param {Timeline} timeline */
function steps({ job, batched_at, sealed_at, mined_at, confirmed_at }) {
  const all = [
    { name: "Accepted", at: job.accepted_at },
    { name: "Batched", at: batched_at },
    { name: "Sealed", at: sealed_at },
    { name: "Mined", at: mined_at },
    { name: "Confirmed", at: confirmed_at },
  ];
  // A step can have happened without its time being recorded.
  const reached = job.status === "CONFIRMED" ? all.length : all.findLastIndex(({ at }) => at);
  const items = all.map(({ name, at }, index) => {
    const isDone = index <= reached;
    const delay = at && index > 0 ? ` +${format.elapsed(job.accepted_at, at)}` : null;
    const untimed = isDone ? "not recorded" : "not yet";
    return html(
      "li",
      { class: isDone ? "step done" : "step" },
      html("span", {}, name, html("span", { class: "note" }, delay)),
      at ? html("time", { datetime: at }, format.time(at)) : untimed,
    );
  });
  return html("ol", { class: "timeline" }, ...items);
}

/** @param {string} title @param {Child[]} values */
function fact(title, ...values) {
  const known = values.filter((value) => value !== null);
  if (known.length === 0) return [];
  return [html("dt", {}, title), ...known.map((value) => html("dd", {}, value))];
}

/** @param {Job} job @param {Network | undefined} network */
function facts(job, network) {
  const { cost } = job;
  const share =
    cost && network
      ? `${format.work(cost.gas, network.kind)}, ${format.money(cost.fee, network.kind)}`
      : null;
  const links = (job.tx_hashes ?? []).map((hash) =>
    transactionLink(network?.explorer_url, hash, hash),
  );
  return html(
    "dl",
    { class: "facts" },
    ...fact("Job", html("code", {}, job.id)),
    ...fact("Network", job.network),
    ...fact("Mode", job.mode),
    ...fact("Carrier", job.carrier),
    ...fact(links.length > 1 ? "Transactions" : "Transaction", ...links),
    ...fact("Block", job.block_number?.toString() ?? null),
    ...fact("Its share", share),
  );
}

/** @param {Timeline} timeline @param {Network | undefined} network @returns {Child[]} */
export function jobDetails(timeline, network) {
  const { job } = timeline;
  const why = job.reason && ` ${format.reason(job.reason)}`;
  return [
    html("p", { role: "status" }, statusBadge(job.status), why),
    steps(timeline),
    facts(job, network),
    job.status === "CONFIRMED"
      ? html("button", { type: "button", "data-receipt": job.id }, "Download receipt")
      : null,
  ];
}
