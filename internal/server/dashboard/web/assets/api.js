// Reads the service's API.

const PREFIX = "api/v1/", PATIENCE_MS = 20000;

// A Refusal has the HTTP status, or 0 if there was no answer.
export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export function queryString(query) {
  const text = `${new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== ""))}`;
  return text && `?${text}`;
}

export async function get(path, query = {}) {
  const response = await fetch(PREFIX + path + queryString(query), { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {});
  const body = await response?.json().catch(() => {});
  if (response?.ok && body) return body;
  // An answer that is not JSON is cut short, or comes from a proxy that cannot reach the server.
  const status = body || response?.status === 401 || response?.status === 403 ? response.status : 0;
  throw new Refusal(status, body?.detail ?? "The server does not answer.");
}

let changes;

// listen calls onChange whenever the service has changed, and once when the stream breaks.
export function listen(onChange) {
  if (changes) return;
  changes = new EventSource(`${PREFIX}changes`);
  changes.onmessage = onChange;
  changes.onerror = () => {
    stopListening();
    onChange();
  };
}

export function stopListening() {
  changes?.close();
  changes = undefined;
}
