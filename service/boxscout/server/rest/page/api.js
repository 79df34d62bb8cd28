// HTTP requests to the service, and their curl equivalent.

export class ApiKeyError extends Error {
  constructor(key) {
    super(key ? "That API key is wrong." : "This service needs its API key.");
  }
}

export async function callService(path, key, init = {}) {
  // Header values are Latin-1, so a key with other characters is invalid.
  if (/[^ -\xff]/.test(key)) throw new ApiKeyError(key);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...init, headers }).catch(() => {
    init.signal?.throwIfAborted();
    throw new Error(`The service at ${location.host} does not answer. Is it still running?`);
  });
  if (response.status === 401) throw new ApiKeyError(key);
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The service answered with status ${response.status}.`);
  }
  return response;
}

export function parseStageTimes(response) {
  const stages = (response.headers.get("Server-Timing") ?? "").matchAll(/(\w+);dur=([\d.]+)/g);
  return [...stages].map(([, stage, time]) => [stage.replaceAll("_", " "), Number(time)]);
}

// The command refers to the key by its variable, so that it is safe to share.
export function buildCurlCommand(fileName, options, needsKey) {
  const quoteArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const url = new URL(`proposals?${new URLSearchParams(options)}`, location.href);
  const key = needsKey ? ' -H "Authorization: Bearer $BOXSCOUT_API_KEY"' : "";
  return `curl${key} --data-binary ${quoteArgument(`@./${fileName}`)} ${quoteArgument(url.href)}`;
}
