// The keyboard, and the dialog that lists its keys.

import { resizeBrush } from "./brush.js";
import { chooseClassAt } from "./classes.js";
import { byId, element } from "./dom.js";
import { stopInspecting } from "./inspector.js";
import { toggleOverlay } from "./overlay.js";
import { cancelPolygon, closePolygon, removeCorner } from "./polygon.js";
import { edit } from "./saving.js";
import { goToNextSuggestion } from "./suggestions.js";
import { cancelStroke, chooseTool, holdPan } from "./tools.js";
import { fit, map } from "./viewer.js";

const PAN_PIXELS = 160;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TOOLS = { V: "pan", B: "brush", P: "polygon", E: "eraser" };

function cancel() {
  cancelPolygon();
  cancelStroke();
  stopInspecting();
}

// Each has its keys, what it does, the function that takes the key, and optionally how its keys are shown.
const SHORTCUTS = [
  [Object.keys(TOOLS), "Pan and inspect, brush, polygon, eraser", (key) => chooseTool(TOOLS[key])],
  [[..."123456789"], "Choose a class", (key) => chooseClassAt(key - 1), ["1 to 9"]],
  [["A"], "Add a class", () => byId("new-class").focus()],
  [["[", "]"], "A smaller or larger brush", (key) => resizeBrush(key === "[" ? -2 : 2)],
  [["Enter"], "Close the polygon", closePolygon],
  [["Backspace"], "Remove its last corner", removeCorner],
  [["Escape"], "Drop the shape that is being drawn", cancel],
  [["Ctrl+Z"], "Undo", () => edit("undo")],
  [["Ctrl+Shift+Z", "Ctrl+Y"], "Redo", () => edit("redo")],
  [["M", "C"], "Show or hide the map, the confidence", (key) => toggleOverlay(key === "M" ? "map" : "confidence")],
  [["L"], "Show or hide the labels", () => byId("show-labels").click()],
  [["Space"], "Pan while it is held", () => holdPan(true)],
  [Object.keys(ARROWS), "Pan", (key) => map.panBy(ARROWS[key].map((sign) => sign * PAN_PIXELS)), [..."←↑↓→"]],
  [["+", "=", "-"], "Zoom in or out", (key) => (key === "-" ? map.zoomOut() : map.zoomIn()), ["+", "-"]],
  [["F", "0"], "The whole scene, full resolution", (key) => (key === "F" ? fit() : map.setZoom(0))],
  [["N"], "Go to the next suggested place", goToNextSuggestion],
  [["?"], "This list", () => byId("help").showModal()],
];

function keyOf(event) {
  const key = event.key === " " ? "Space" : event.key.replace(/^\w$/, (letter) => letter.toUpperCase());
  // Some keyboards type brackets with AltGr, which comes as Ctrl and Alt together.
  const isCommand = (event.ctrlKey && !event.altKey) || event.metaKey;
  return isCommand ? `Ctrl+${event.shiftKey ? "Shift+" : ""}${key}` : key;
}

/** Whether a key is meant for a dialog, or for the control that has the focus. */
function isTaken(key, target) {
  if (document.querySelector("dialog[open]")) return true;
  if (target.matches("input:not([type]), input[type=number]")) return true;
  const worksControls = key in ARROWS || key === "Space" || key === "Enter";
  return worksControls && target.matches("button, input, select, summary");
}

function onKeyDown(event) {
  const key = keyOf(event);
  const shortcut = SHORTCUTS.find(([keys]) => keys.includes(key));
  if (!shortcut || isTaken(key, event.target)) return;
  event.preventDefault();
  const [, , action] = shortcut;
  action(key);
}

for (const [keys, meaning, , shown = keys] of SHORTCUTS) {
  const caps = shown.map((key) => element("kbd", {}, key));
  byId("shortcuts").append(element("dt", {}, ...caps), element("dd", {}, meaning));
}
byId("open-help").onclick = () => byId("help").showModal();
addEventListener("keydown", onKeyDown);
addEventListener("keyup", (event) => event.key === " " && holdPan(false));
addEventListener("blur", () => holdPan(false));
// A button that was clicked would otherwise keep Space and Enter to itself.
addEventListener("click", (event) => event.detail > 0 && event.target.closest("button")?.blur());
