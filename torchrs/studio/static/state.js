// What the server knows, kept up to date, and who wants to hear when it changes.

import { getJson, post } from "./server.js";

const RETRY_MILLISECONDS = 1000;
const listeners = [];

export const scene = await getJson("scene");
export let state = await getJson("state", { seen: -1 });
export let isConnected = true;

/** Call `listener` now, and whenever the value that `select` takes from the state changes. */
export function watch(select, listener) {
  let last;
  const check = () => {
    const value = select(state);
    const text = JSON.stringify(value) ?? "";
    if (text === last) return;
    last = text;
    listener(value);
  };
  listeners.push(check);
  check();
}

function accept(next) {
  if (next.news >= state.news) state = next;
  for (const listener of listeners) listener();
}

export async function act(name, values = {}) {
  accept(await post(name, values));
}

export async function followServer() {
  for (;;) {
    const next = await getJson("state", { seen: state.news }).catch(() => null);
    isConnected = next !== null;
    accept(next ?? state);
    if (!isConnected) await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}

/** Whether a model was trained on the labels and the settings as they are now. */
export const isCurrent = (model) => model?.revision === state.revision;

/** The title and colour of a class. A model may have one that the labels lack, such as a PU method's "other". */
export function classOf(code) {
  const found = [...state.classes, ...(state.settled?.classes ?? [])].find((one) => one.code === code);
  return { title: found?.name || `Class ${code}`, colour: found?.colour ?? "#94a0b3" };
}
