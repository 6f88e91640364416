// The method, its features and its smoothing.

import { byId, element } from "./dom.js";
import { edit } from "./saving.js";
import { scene, state, watch } from "./state.js";

const AUTOMATIC = "auto";
const boxes = scene.features.map((name) => element("input", { type: "checkbox", value: name }));
const suitsAutomatic = (feature) => scene.features_of_auto.includes(feature);

/** The automatic method has its own spatial features, so whichever of the two was chosen last displaces the other. */
async function configure(event) {
  let method = byId("method").value;
  let features = boxes.filter((box) => box.checked).map((box) => box.value);
  if (method === AUTOMATIC && !features.every(suitsAutomatic)) {
    if (event.target === byId("method")) features = features.filter(suitsAutomatic);
    else method = "svm";
  }
  await edit("configure", { method, features, smooth: byId("smooth").value || null });
  showSettings(state.settings);
}

function showSettings({ method, features, smooth }) {
  byId("method").value = method;
  byId("smooth").value = smooth ?? "";
  for (const box of boxes) box.checked = features.includes(box.value);
}

function showModel([model, device]) {
  const samples = model?.classes.reduce((sum, one) => sum + one.samples, 0);
  const smoothing = model?.smoothing === "none" ? "no smoothing" : `${model?.smoothing} smoothing`;
  const text = model ? `Trained on ${samples.toLocaleString("en")} pixels, with ${smoothing}. Device: ${device}.` : "";
  byId("model-summary").textContent = text;
}

byId("method").append(...scene.methods.map((name) => new Option(name)));
byId("smooth").append(...scene.smoothers.map((name) => new Option(name)));
byId("features").append(...boxes.map((box) => element("label", {}, box, box.value)));
for (const id of ["method", "smooth", "features"]) byId(id).onchange = configure;
watch((now) => now.settings, showSettings);
watch((now) => [now.settled, now.device], showModel);
