// The saved labels, as shapes over the scene.

import { byId, notify, notifyOfError } from "./dom.js";
import { getJson } from "./server.js";
import { classOf, scene, state, watch } from "./state.js";
import { L, map } from "./viewer.js";

const renderer = L.canvas({ padding: 0.2 });
const group = L.layerGroup().addTo(map);
const shapes = new Map();
let version = 0;
let loading = Promise.resolve();

/** The labelled area of a class, in pixels. The map fires "labelschange" when it may have changed. */
export function labelledPixels(code) {
  const own = [...shapes.values()].filter((shape) => shape.code === code);
  return Math.round(own.reduce((sum, shape) => sum + Math.max(shape.area, 1), 0));
}

/** Resolves once the shapes are those of the current state. */
export function loadLabels() {
  loading = loading.then(loadChanges).catch(notifyOfError);
  return loading;
}

async function loadChanges() {
  if (version >= state.version) return;
  const answer = await getJson("labels", { since: version });
  const unchanged = new Set(answer.keys);
  for (const { key } of answer.changed) unchanged.delete(key);
  for (const [key, shape] of shapes) {
    if (unchanged.has(key)) continue;
    group.removeLayer(shape.layer);
    shapes.delete(key);
  }
  for (const { key, code, area, geometry } of answer.changed) {
    const options = { renderer, interactive: false, style: styleOf(code) };
    const pointToLayer = (_, place) => L.circleMarker(place, { renderer, interactive: false, radius: 4 });
    shapes.set(key, { code, area, layer: L.geoJSON(geometry, { ...options, pointToLayer }).addTo(group) });
  }
  version = answer.version;
  map.fire("labelschange");
}

const styleOf = (code) => ({ color: "#fff", weight: 1.5, fillColor: classOf(code).colour, fillOpacity: 0.85 });

byId("show-labels").onchange = (event) => (event.target.checked ? group.addTo(map) : group.remove());
watch((now) => now.version, loadLabels);
watch((now) => now.classes, () => shapes.forEach((shape) => shape.layer.setStyle(styleOf(shape.code))));

const changesAtStart = state.outside_changes;
watch(
  (now) => now.outside_changes,
  (count) => count > changesAtStart && notify(`Another program changed ${scene.labels}. Its changes are shown and kept.`),
);
