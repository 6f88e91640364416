// Requests to the studio's server. Their addresses hold the token, as this module's own does.

const ROOT = new URL("..", import.meta.url);
// A request of up to this size can outlive its page.
const MOST_KEPT_ALIVE = 60_000;

async function request(address, options) {
  let response;
  try {
    response = await fetch(new URL(address, ROOT), options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The studio's server cannot be reached.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const get = (name, query = {}, signal = null) => request(`${name}?${new URLSearchParams(query)}`, { signal });

export const getJson = async (name, query, signal) => (await get(name, query, signal)).json();

export async function post(name, values) {
  const body = JSON.stringify(values);
  const headers = { "Content-Type": "application/json" };
  return (await request(name, { method: "POST", headers, body, keepalive: body.length < MOST_KEPT_ALIVE })).json();
}
