// Fills each `[data-log]` from the API. A line only ever becomes text.

const MOST_LINES = 500;
const RETRY_MS = 3000;

/** @typedef {{pod?: string, time?: string | null, line?: string, notice?: string}} Entry */

/** @type {Map<HTMLElement, AbortController>} */
const open = new Map();

/**
 * @param {HTMLElement} place
 * @param {Entry[]} entries
 */
function append(place, entries) {
  const isAtEnd = place.scrollTop + place.clientHeight >= place.scrollHeight - 4;
  const namesPods = !place.dataset.log?.includes("&pod=");
  for (const entry of entries.slice(-MOST_LINES)) {
    const line = document.createElement("div");
    const source = document.createElement("i");
    // The end of a pod's name is all that tells it from the others.
    const origin = `${entry.time?.slice(11, 19) ?? ""} ${entry.pod?.slice(-5)} `;
    source.textContent = entry.notice ?? (namesPods ? origin : "");
    source.title = entry.pod ?? "";
    // Colours and marks of direction would otherwise show as litter, or reorder the line.
    // deno-lint-ignore no-control-regex
    line.append(source, (entry.line ?? "").replace(/\x1b\[[0-9;]*m|[\u202a-\u202e\u2066-\u2069]/g, ""));
    place.append(line);
  }
  while (place.childElementCount > MOST_LINES) place.firstElementChild?.remove();
  if (isAtEnd) place.scrollTop = place.scrollHeight;
}

/**
 * @param {HTMLElement} place
 * @param {AbortSignal} signal
 * @returns {Promise<boolean>} whether it has been read to its end
 */
async function read(place, signal) {
  const response = await fetch(location.origin + place.dataset.log, { signal });
  place.replaceChildren();
  if (!response.ok || !response.body) {
    append(place, [{ notice: (await response.json()).error }]);
    return false;
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let isWhole = true;
  let unread = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (unread + part.value).split("\n");
    unread = lines.pop() ?? "";
    const entries = lines.map((line) => JSON.parse(line));
    isWhole = entries.length > 0 ? !entries.at(-1).is_fault : isWhole;
    append(place, entries);
  }
  return isWhole;
}

/**
 * @param {HTMLElement} place
 * @param {AbortSignal} signal
 */
async function fill(place, signal) {
  while (!signal.aborted && !await read(place, signal).catch(() => false)) {
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** Opens the page's logs, and closes all others. A browser has few connections, so a hidden page has none. */
export function keepLogs() {
  const wanted = document.hidden ? [] : [...document.querySelectorAll("pre[data-log]")];
  for (const [place, stream] of open) {
    if (wanted.includes(place)) continue;
    stream.abort();
    open.delete(place);
  }
  for (const place of wanted) {
    if (!(place instanceof HTMLElement) || open.has(place)) continue;
    const stream = new AbortController();
    open.set(place, stream);
    fill(place, stream.signal);
  }
}
