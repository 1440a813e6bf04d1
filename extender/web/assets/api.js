// Reads the service's API.

const PATIENCE_MS = 60000;
const PROBE_PATIENCE_MS = 4000;
const UNREACHABLE = "cardledger cannot be reached";

let reads = new AbortController();

// Gives up every read that is under way, so that a hung one cannot hold up the next.
export function abandonReads() {
  reads.abort();
  reads = new AbortController();
}

// Null where the thing asked for does not exist.
export async function read(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const address = `api/v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(given)}`;
  let response;
  try {
    response = await fetch(address, { signal: AbortSignal.any([reads.signal, AbortSignal.timeout(PATIENCE_MS)]) });
  } catch {
    throw new Error(UNREACHABLE);
  }
  if (response.status === 404) return null;
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Error(body?.error ?? `cardledger gave no usable answer (HTTP ${response.status})`);
}

// Why the service's answers cannot be trusted now, or null. It costs the service nothing, whatever the cluster's size.
export async function probe() {
  try {
    const response = await fetch("readyz", { cache: "no-store", signal: AbortSignal.timeout(PROBE_PATIENCE_MS) });
    const text = (await response.text()).trim();
    // Any other text is a proxy's.
    return response.ok ? null : text.startsWith("cardledger") ? text : UNREACHABLE;
  } catch (error) {
    return error.name === "TimeoutError" ? "cardledger does not answer" : UNREACHABLE;
  }
}
