// Reads the service's API.

const PATIENCE_MS = 60000;

// Null where the thing asked for does not exist.
export async function read(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const address = `api/v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(given)}`;
  let response;
  try {
    response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch {
    throw new Error("cardledger cannot be reached");
  }
  if (response.status === 404) return null;
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Error(body?.error ?? `cardledger gave no usable answer (HTTP ${response.status})`);
}
