// The REST calls, and the API key that they carry. /openapi.json describes the answers in full.

/**
 * @typedef {{ gas: number, fee: string }} Cost
 * @typedef {Cost & { gas_unbatched: number }} Quote
 * @typedef {{ network: string, mode: string, content: Blob }} Payload
 *
 * @typedef {object} Network
 * @property {string} name
 * @property {number} chain_id
 * @property {string} kind
 * @property {string | null} explorer_url
 * @property {Lane[]} lanes
 * @property {Batch[]} batches Newest first.
 *
 * @typedef {object} Lane
 * @property {string} sender
 * @property {string | null} balance
 * @property {string | null} reason
 * @property {number} waiting
 * @property {boolean} more_are_waiting
 * @property {string | null} oldest_waiting_at
 * @property {string} spent_today
 * @property {string} reserved
 * @property {string} daily_budget
 *
 * @typedef {object} Batch
 * @property {string} opened_at
 * @property {number} jobs
 * @property {string} status
 * @property {string | null} tx_hash
 * @property {number | null} block_number
 * @property {Cost | null} cost
 * @property {number} gas_unbatched
 *
 * @typedef {object} Job
 * @property {string} id
 * @property {string} network
 * @property {string} mode
 * @property {string | null} carrier
 * @property {string} status
 * @property {string | null} reason
 * @property {string[] | null} tx_hashes
 * @property {number | null} block_number
 * @property {string} accepted_at
 * @property {Cost | null} cost
 *
 * @typedef {object} Timeline
 * @property {Job} job
 * @property {string | null} batched_at
 * @property {string | null} sealed_at
 * @property {string | null} mined_at
 * @property {string | null} confirmed_at
 */

const KEY_ITEM = "l1w-api-key";
const TIMEOUT_MS = 30_000;
const MAX_EMBED_KIB = 256;
/** A browser hashes only what it holds whole in memory. */
const MAX_ANCHOR_MIB = 256;
/** Ends the search for a key if something on the way answers 410 to everything. */
const MAX_KEYS = 100;

let signedIn = new AbortController();

/** Emits `refused` when the service does not accept the key. */
export const keyEvents = new EventTarget();

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get isTemporary() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export function hasKey() {
  return sessionStorage.getItem(KEY_ITEM) !== null;
}

/** @param {string} key */
export function keepKey(key) {
  sessionStorage.setItem(KEY_ITEM, key);
}

/** Calls under way are aborted, so that no answer reaches whoever signs in next. */
export function forgetKey() {
  sessionStorage.removeItem(KEY_ITEM);
  signedIn.abort();
  signedIn = new AbortController();
}

/** @param {string} path @param {object} [body] @param {Record<string, string>} [headers] */
async function call(path, body, headers) {
  const { signal } = signedIn;
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: {
      Authorization: `Bearer ${sessionStorage.getItem(KEY_ITEM)}`,
      ...(body && { "Content-Type": "application/json" }),
      ...headers,
    },
    body: JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  }).catch(() => {
    signal.throwIfAborted();
    throw new ApiError(0, "The service did not answer.");
  });
  if (response.ok) return response;

  const problem = await response.json().catch(() => null);
  if (response.status === 401 && !signal.aborted) keyEvents.dispatchEvent(new Event("refused"));
  signal.throwIfAborted();
  throw new ApiError(
    response.status,
    problem?.detail ?? `The service answered ${response.status}.`,
  );
}

/** @param {string} path */
async function read(path) {
  return (await call(path)).json();
}

/** @returns {Promise<Network[]>} */
export async function networks() {
  return (await read("/v1/overview")).networks;
}

/** @returns {Promise<Job[]>} */
export async function recentJobs() {
  return (await read("/v1/jobs?limit=10")).jobs;
}

/**
 * A key may look like an id, so an unknown id is tried as a key.
 * @param {string} idOrKey
 * @returns {Promise<Job>}
 */
export async function findJob(idOrKey) {
  const id = idOrKey.trim();
  if (/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(id)) {
    try {
      return await read(`/v1/jobs/${id}`);
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 404)) throw error;
    }
  }
  return read(`/v1/jobs?${new URLSearchParams({ key: idOrKey })}`);
}

/** @param {string} id @returns {Promise<Timeline>} */
export function timeline(id) {
  return read(`/v1/jobs/${encodeURIComponent(id)}/timeline`);
}

/** @param {string} id */
export async function receipt(id) {
  return (await call(`/v1/jobs/${encodeURIComponent(id)}/receipt`)).blob();
}

/** @param {Payload} payload */
async function bytesOf({ mode, content }) {
  if (content.size === 0) throw new Error("That is empty. A payload has at least one byte.");
  if (mode !== "anchor" && content.size > MAX_EMBED_KIB * 1024) {
    throw new Error(`That is over ${MAX_EMBED_KIB} KiB, too large to embed. Anchor it instead.`);
  }
  if (content.size > MAX_ANCHOR_MIB * 1024 * 1024) {
    throw new Error(
      `That is over ${MAX_ANCHOR_MIB} MiB, too large to hash in a browser. ` +
        "Use “l1w embed --anchor FILE”, which takes any size.",
    );
  }
  const buffer = await content.arrayBuffer().catch(() => {
    throw new Error(
      "The file could not be read. If it has changed, choose it again. " +
        "If memory is short, use “l1w embed --anchor FILE”.",
    );
  });
  return new Uint8Array(buffer);
}

/** @param {Uint8Array<ArrayBuffer>} bytes */
async function sha256(bytes) {
  if (!crypto.subtle) {
    throw new Error(
      "Nothing was sent: this needs a hash, which a browser will not make over plain HTTP. " +
        "Open the console over HTTPS or on localhost, or use “l1w embed”.",
    );
  }
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * An anchor's bytes never leave the browser.
 * @param {string} mode
 * @param {Uint8Array<ArrayBuffer>} bytes
 * @returns {Promise<{ digest?: string, data?: string }>}
 */
async function itemOf(mode, bytes) {
  if (mode === "anchor") return { digest: await sha256(bytes) };
  return { data: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) };
}

/** @param {Payload} payload @returns {Promise<Quote>} */
export async function quote(payload) {
  const { signal } = signedIn;
  const { network, mode } = payload;
  const item = await itemOf(mode, await bytesOf(payload));
  signal.throwIfAborted();
  return (await call("/v1/quote", { network, mode, items: [item] })).json();
}

/**
 * The idempotency key comes from the content, so a repeat is safe from any tab at any time. A
 * cancelled job's key stays used, so keys are numbered, and a repeat skips the same ones.
 * @param {Payload} payload
 * @returns {Promise<{ job: Job, isRepeat: boolean }>}
 */
export async function publish(payload) {
  const { signal } = signedIn;
  const { network, mode } = payload;
  const bytes = await bytesOf(payload);
  const item = await itemOf(mode, bytes);
  const stem = `console/${network.toLowerCase()}/${mode}/${item.digest ?? (await sha256(bytes))}`;
  // Reading a file takes time, in which somebody else may have signed in.
  signal.throwIfAborted();
  for (let number = 0; number < MAX_KEYS; number++) {
    try {
      const headers = { "Idempotency-Key": `${stem}/${number}` };
      const response = await call("/v1/jobs", { network, mode, ...item }, headers);
      return { job: await response.json(), isRepeat: response.status === 200 };
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 410)) throw error;
    }
  }
  throw new Error(`This was cancelled ${MAX_KEYS} times. Publish it with “l1w embed”.`);
}
