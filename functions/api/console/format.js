// Turns the API's values into words.

const ETHEREUM = { decimals: 18, coin: "ETH", work: "gas" };
const BITCOIN = { decimals: 8, coin: "BTC", work: "vbytes" };

const REASONS = new Map([
  ["batching", "Waiting to be packed into the next batch."],
  ["fee_above_cap", "The network’s fee is above the cap. Sending resumes when it falls."],
  ["budget_spent", "Today’s budget cannot cover the next batch. It renews at midnight UTC."],
  ["insufficient_funds", "The lane’s balance is too low. Send funds to its address."],
  ["nodes_unreachable", "No node of this network answers. The service keeps trying."],
  ["refused_by_nodes", "The nodes will not take this lane’s transactions. Run l1w doctor."],
  ["paused", "Sending is paused until an operator resumes it."],
  ["awaiting_inclusion", "Sent, and waiting for a place in a block."],
  ["awaiting_finality", "In a block, and waiting for that block to become final."],
]);

/** @param {string} code */
export function reason(code) {
  return REASONS.get(code) ?? code;
}

/** @param {string | undefined} kind */
export function units(kind) {
  return kind === "bitcoin" ? BITCOIN : ETHEREUM;
}

/**
 * Cut to four decimals or four significant digits, whichever shows more, and never rounded up.
 * @param {string} amount In wei or satoshis.
 * @param {string | undefined} kind
 */
export function money(amount, kind) {
  const { decimals, coin } = units(kind);
  const scale = 10n ** BigInt(decimals);
  const whole = BigInt(amount) / scale;
  const digits = String(BigInt(amount) % scale).padStart(decimals, "0");
  const zeros = whole > 0n ? 0 : digits.search(/[1-9]|$/);
  const fraction = digits.slice(0, zeros + 4).replace(/0+$/, "");
  return `${count(whole)}${fraction && `.${fraction}`} ${coin}`;
}

/** @param {number} amount @param {string | undefined} kind */
export function work(amount, kind) {
  return `${count(amount)} ${units(kind).work}`;
}

/** @param {number | bigint} number */
export function count(number) {
  return number.toLocaleString("en");
}

/** @param {number} number */
export function roughCount(number) {
  return number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
}

/** @param {number} number @param {string} one @param {string} many */
export function plural(number, one, many) {
  return `${count(number)} ${number === 1 ? one : many}`;
}

/** @param {string} hash */
export function abbreviated(hash) {
  return hash.length > 16 ? `${hash.slice(0, 8)}…${hash.slice(-6)}` : hash;
}

/** @param {string | number} timestamp */
export function time(timestamp) {
  const date = new Date(timestamp);
  const clock = date.toLocaleTimeString("en", { hourCycle: "h23" });
  if (date.toDateString() === new Date().toDateString()) return clock;
  return `${date.toLocaleDateString("en", { month: "short", day: "numeric" })}, ${clock}`;
}

/** @param {string} from @param {string} until */
export function elapsed(from, until) {
  const seconds = Math.max(0, Date.parse(until) - Date.parse(from)) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return `${Math.round(seconds / 3600)} h`;
}
