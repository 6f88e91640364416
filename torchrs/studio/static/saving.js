// Sending edits to the server in order. A shape that could not be saved stays until it is saved or discarded.

import { byId, notifyOfError } from "./dom.js";
import { loadLabels } from "./labels.js";
import { act, isConnected, scene, state, watch } from "./state.js";
import { map } from "./viewer.js";

const queue = [];
let failure = null;

export const hasUnsavedEdits = () => queue.length > 0;

/** `sketch` is a layer that stands for a drawn shape until it is saved. Resolves to whether the edit was made. */
export function edit(name, values = {}, sketch = null) {
  return new Promise((resolve) => {
    queue.push({ name, values, sketch, resolve });
    if (queue.length === 1) sendNext();
  });
}

async function sendNext() {
  failure = null;
  showSaving();
  if (!queue.length) return;
  const { name, values, sketch } = queue[0];
  try {
    await act(name, values);
    loadLabels().then(() => sketch?.remove());
    finish(true);
  } catch (error) {
    if (sketch) {
      failure = error.message;
      showSaving();
    } else {
      notifyOfError(error);
      finish(false);
    }
  }
}

function finish(wasMade) {
  queue.shift().resolve(wasMade);
  sendNext();
}

function savingStatus() {
  if (failure) return ["failed", `${queue.length} not saved`];
  if (!isConnected) return ["failed", "No connection"];
  if (state.file_error) return ["failed", state.file_error];
  return queue.length ? ["saving", "Saving…"] : ["saved", `Saved to ${scene.labels.split(/[\\/]/).at(-1)}`];
}

function showSaving() {
  const [kind, text] = savingStatus();
  Object.assign(byId("saving"), { textContent: text, title: text }).dataset.state = kind;
  byId("unsaved").hidden = !failure;
  byId("unsaved").firstElementChild.textContent = `Not saved. ${failure}`;
  map.fire("savingchange");
}

byId("retry").onclick = sendNext;
byId("discard").onclick = () => {
  queue[0].sketch.remove();
  finish(false);
};
byId("undo").onclick = () => edit("undo");
byId("redo").onclick = () => edit("redo");
addEventListener("beforeunload", (event) => hasUnsavedEdits() && event.preventDefault());
watch((now) => [isConnected, now.file_error], showSaving);
watch((now) => now.can_undo, (can) => (byId("undo").disabled = !can));
watch((now) => now.can_redo, (can) => (byId("redo").disabled = !can));
