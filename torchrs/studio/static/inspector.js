// What lies under the pointer, and the values and probabilities of a pixel that was clicked.

import { barRow, byId, clipped, element, note, notifyOfError, percent } from "./dom.js";
import { predictionAt } from "./prediction.js";
import { getJson } from "./server.js";
import { classOf, scene, watch } from "./state.js";
import { L, map } from "./viewer.js";

const MOST_CLASSES = 6;
const frame = L.rectangle([[0, 0], [1, 1]], { color: "#fff", weight: 2, fill: false, interactive: false });
const ring = L.circleMarker([0, 0], { radius: 12, color: "#fff", weight: 1.5, fill: false, interactive: false });
const marker = L.layerGroup([frame, ring]);
let inspected = null;
let request = new AbortController();

const isInScene = (row, col) => row >= 0 && col >= 0 && row < scene.rows && col < scene.cols;
const short = (value, digits) => String(Number(value.toPrecision(digits)));

export function inspect(row, col) {
  if (!isInScene(row, col)) return stopInspecting();
  inspected = { row, col };
  frame.setBounds([[row, col], [row + 1, col + 1]]);
  ring.setLatLng([row + 0.5, col + 0.5]);
  marker.addTo(map);
  load();
}

export function stopInspecting() {
  inspected = null;
  request.abort();
  marker.remove();
  byId("pixel").hidden = true;
}

async function load() {
  if (!inspected) return;
  request.abort();
  request = new AbortController();
  try {
    show(await getJson("pixel", inspected, request.signal));
  } catch (error) {
    notifyOfError(error);
  }
}

function show({ ground, values, code, probabilities = [], is_draft: isDraft }) {
  const place = ground ? ` · ${ground.map((value) => short(value, 8)).join(", ")}` : "";
  const likeliest = probabilities.sort((one, other) => other.share - one.share).slice(0, MOST_CLASSES);
  const bars = likeliest.map((one) => barRow(classOf(one.code), one.share));
  const bands = values.map(({ band, value }) => element("li", {}, clipped(band), element("span", {}, short(value, 6))));
  const verdict = code === null ? "No class" : `${classOf(code).title}${isDraft ? " (draft)" : ""}`;
  byId("pixel-details").replaceChildren(
    note(`Row ${inspected.row}, column ${inspected.col}${place}`),
    code === undefined ? "" : element("h3", {}, verdict),
    element("ul", { className: "bars" }, ...bars),
    bands.length ? element("ul", { className: "pairs values" }, ...bands) : note("This pixel has no data."),
  );
  byId("pixel").hidden = false;
}

function showPosition({ latlng }) {
  const row = Math.floor(latlng.lat);
  const col = Math.floor(latlng.lng);
  const found = predictionAt(row, col);
  const mapped = found ? `${classOf(found.code).title} ${percent(found.confidence)} · ` : "";
  byId("position").textContent = isInScene(row, col) ? `${mapped}row ${row}, column ${col}` : "";
}

byId("close-pixel").onclick = stopInspecting;
map.on("mousemove", showPosition);
map.on("mouseout", () => (byId("position").textContent = ""));
watch(({ settled, draft, classes }) => [settled?.revision, Boolean(draft), classes], load);
