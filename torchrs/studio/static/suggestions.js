// Places that are worth labelling next.

import { byId, clipped, element, notify, notifyOfError, percent, swatch } from "./dom.js";
import { act, classOf, isCurrent, watch } from "./state.js";
import { L, goTo, map } from "./viewer.js";

const PIN_SIZE = 22;
const pins = L.layerGroup().addTo(map);
let visited = -1;

export function goToNextSuggestion() {
  const buttons = byId("suggestions").querySelectorAll("button");
  buttons[(visited + 1) % buttons.length]?.click();
}

function item({ row, col, code, confidence }, position) {
  const { title, colour } = classOf(code);
  const onclick = () => {
    visited = position;
    goTo(row + 0.5, col + 0.5);
  };
  const sureness = element("span", { className: "note" }, `${percent(confidence)} sure`);
  const parts = [element("kbd", {}, position + 1), swatch(colour), clipped(title), sureness];
  return element("li", {}, element("button", { title: "Go there", onclick }, ...parts));
}

function pin({ row, col }, position) {
  const icon = L.divIcon({ className: "pin", html: element("span", {}, position + 1), iconSize: PIN_SIZE });
  return L.marker([row + 0.5, col + 0.5], { icon, interactive: false, keyboard: false });
}

function showPlaces([places]) {
  visited = -1;
  pins.clearLayers();
  places.forEach((place, position) => pins.addLayer(pin(place, position)));
  byId("suggestions").replaceChildren(...places.map(item));
  byId("clear-suggestions").hidden = !places.length;
}

function showButton([isReady, isRunning]) {
  byId("suggest").disabled = !isReady || isRunning;
  byId("suggest").textContent = isRunning ? "Looking…" : "Suggest places";
}

byId("suggest").onclick = () => act("suggest").catch(notifyOfError);
byId("clear-suggestions").onclick = () => act("clear-suggestions").catch(notifyOfError);
watch(({ suggestions, classes }) => [suggestions, classes], showPlaces);
watch(({ settled, suggesting }) => [isCurrent(settled), Boolean(suggesting?.running)], showButton);
watch(({ suggesting }) => suggesting?.error, (error) => error && notify(error));
