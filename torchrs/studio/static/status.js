// One line that says what the map in view is: missing, a draft, or the very map that an export writes.

import { byId } from "./dom.js";
import { isImageDrawn } from "./image.js";
import { viewProgress } from "./prediction.js";
import { hasUnsavedEdits } from "./saving.js";
import { isCurrent, state, watch } from "./state.js";
import { map } from "./viewer.js";

const failed = (title, detail) => ({ kind: "failed", title, detail });
const draft = (detail, isBusy, share) => ({ kind: "draft", title: "Draft", detail, isBusy, share });

function withoutModel() {
  const { classes, device, drafting, training } = state;
  const waiting = (title, detail) => ({ kind: "empty", title, detail, isBusy: true });
  if (!isImageDrawn()) return waiting("Reading the scene", "");
  if (!classes.length) return { kind: "empty", title: "Start here", detail: "Add a class on the left, and paint some of it." };
  if (device === null) return waiting("Loading PyTorch", "You can label already.");
  if (drafting.running || training?.running) return waiting("Training", "");
  return { kind: "empty", title: "No map yet", detail: "Label two classes, and it appears." };
}

function describe() {
  const { drafting, training, settled } = state;
  const error = drafting.error ?? (drafting.running ? null : training?.error);
  if (error) return failed("Cannot train", error);
  if (!state.draft && !settled) return withoutModel();
  const view = viewProgress();
  if (view.hasFailed) return failed("Cannot draw the map", "Some of this view may be out of date.");
  if (drafting.running || hasUnsavedEdits()) return draft("Updating…", true);
  if (!isCurrent(settled)) return draft(`${training?.step ?? "Training"}…`, true, training?.share);
  if (view.share < 1) return draft("Drawing…", true, view.share);
  if (!view.isExact) return draft("Zoom in to 1:1 for the final map.", false);
  return { kind: "settled", title: "Settled", detail: "This is the map that is exported." };
}

function show() {
  const { kind, title, detail, isBusy = false, share } = describe();
  const status = byId("status");
  const drawn = viewProgress().share === 1 && isCurrent(state.draft) ? state.revision : "";
  Object.assign(status.dataset, { state: kind, busy: isBusy, drawn });
  status.querySelector("b").textContent = title;
  status.querySelector("span").textContent = detail;
  Object.assign(status.querySelector("progress"), { hidden: !isBusy, value: share ?? 0 });
}

map.on("predictionchange imagechange savingchange", show);
watch((now) => now.news, show);
