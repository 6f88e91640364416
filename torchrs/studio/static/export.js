// The dialog that writes the map, the model and the report.

import { byId, element, notify, notifyOfError, percent } from "./dom.js";
import { hasUnsavedEdits } from "./saving.js";
import { getJson } from "./server.js";
import { act, isCurrent, state, watch } from "./state.js";
import { map } from "./viewer.js";

const dialog = byId("export");
const replace = byId("export-replace").firstElementChild;
let plan = null;
let problem = null;
let showsOutcome = false;
let planning = new AbortController();

async function loadPlan() {
  planning.abort();
  planning = new AbortController();
  try {
    plan = await getJson("export-plan", { name: byId("export-name").value }, planning.signal);
    problem = null;
  } catch (error) {
    if (error.name === "AbortError") return;
    plan = null;
    problem = error.message;
  }
  show();
}

function startAfresh() {
  showsOutcome = Boolean(state.exporting?.running);
  replace.checked = false;
  loadPlan();
}

async function start() {
  try {
    await act("export", { name: byId("export-name").value, overwrite: replace.checked });
    showsOutcome = true;
    replace.checked = false;
  } catch (error) {
    problem = error.message;
  }
  show();
}

const isReady = () => isCurrent(state.settled) && !hasUnsavedEdits();

function outcome({ running, cancelled, error, step, share }) {
  if (running && cancelled) return ["running", "Cancelling…"];
  if (running) return ["running", step ? `${step}: ${percent(share)}` : "Writing…"];
  if (error) return ["failed", error];
  return cancelled ? ["cancelled", "Cancelled. Nothing was written."] : ["done", "The map is exported."];
}

function status() {
  if (problem) return ["failed", problem];
  if (showsOutcome) return outcome(state.exporting);
  if (isReady()) return ["ready", ""];
  const isTraining = state.drafting.running || state.training?.running;
  return ["waiting", isTraining ? "Waiting for the model…" : "There is no model to export yet."];
}

function show() {
  const job = state.exporting;
  const isRunning = Boolean(job?.running);
  const [kind, text] = status();
  const files = plan?.files ?? [];
  const needsLeave = files.some((file) => file.exists);
  const mark = (file) => element("em", {}, file.exists && kind !== "done" ? "exists" : "");
  const fileItem = (file) => element("li", {}, element("span", {}, file.kind), element("span", {}, file.path), mark(file));
  byId("export-files").replaceChildren(...files.map(fileItem));
  byId("export-command").textContent = plan?.command ?? "";
  Object.assign(byId("export-status"), { textContent: text }).dataset.state = kind;
  Object.assign(byId("export-progress"), { hidden: !isRunning, value: job?.share ?? 0 });
  byId("export-replace").hidden = !needsLeave || isRunning || kind === "done";
  byId("export-name").disabled = isRunning;
  byId("cancel-export").hidden = !isRunning;
  byId("start-export").hidden = isRunning || kind === "done";
  byId("start-export").disabled = !plan || !isReady() || (needsLeave && !replace.checked);
  byId("open-export").textContent = isRunning ? `Exporting ${job.step ? percent(job.share) : "…"}` : "Export";
}

function onStartOrEnd(isRunning) {
  if (isRunning || !showsOutcome) return;
  if (dialog.open) loadPlan();
  else notify(outcome(state.exporting)[1]);
}

byId("open-export").onclick = () => {
  startAfresh();
  dialog.showModal();
};
byId("export-name").oninput = startAfresh;
byId("start-export").onclick = start;
byId("cancel-export").onclick = () => act("cancel-export").catch(notifyOfError);
byId("copy-command").onclick = () => navigator.clipboard.writeText(plan?.command ?? "").catch(notifyOfError);
replace.onchange = show;
map.on("savingchange", show);
watch((now) => now.news, show);
watch((now) => now.exporting?.running, onStartOrEnd);
