// The tool in hand, and what a mouse, a pen or a finger does with it.

import { Stroke, showRing } from "./brush.js";
import { activeCode } from "./classes.js";
import { byId, notify } from "./dom.js";
import { inspect } from "./inspector.js";
import { addCorner, cancelPolygon, showPolygon } from "./polygon.js";
import { map } from "./viewer.js";

const HINTS = {
  pan: "Drag to pan. Click a pixel to inspect it.",
  brush: "Drag to label. Hold Space or the right button to pan.",
  polygon: "Click each corner, then the first again or Enter.",
  eraser: "Drag to erase. Hold Space or the right button to pan.",
};
const buttons = document.querySelectorAll("#toolbar [data-tool]");
const viewer = map.getContainer();
let chosen = "pan";
let isPanHeld = false;
let stroke = null;
// Whether the stroke is that of a mouse, a pen or a finger. A hand that rests beside a pen must not disturb it.
let strokeType = null;

const tool = () => (isPanHeld ? "pan" : chosen);
const isBrush = () => tool() === "brush" || tool() === "eraser";
const isStray = (event) => stroke !== null && event.pointerType !== strokeType;

export function chooseTool(name) {
  if (name !== chosen) cancelPolygon();
  chosen = name;
  showTool();
}

/** Pan for as long as a key is held. */
export function holdPan(isHeld) {
  isPanHeld = isHeld;
  showTool();
}

export function cancelStroke() {
  stroke?.cancel();
  stroke = null;
}

function showTool() {
  for (const button of buttons) button.setAttribute("aria-pressed", button.dataset.tool === chosen);
  viewer.dataset.tool = tool();
  byId("hint").textContent = HINTS[chosen];
  if (isBrush()) {
    map.dragging.disable();
  } else {
    map.dragging.enable();
    showRing(null);
  }
}

function hasClass() {
  if (activeCode === null) notify("Add a class first.");
  return activeCode !== null;
}

function onPointerDown(event) {
  if (isStray(event)) return;
  // A second finger turns the gesture into a pinch.
  if (!event.isPrimary) return cancelStroke();
  // Keys are shortcuts again once the focus has left a field.
  document.activeElement.blur();
  if (!isBrush() || event.button !== 0 || (tool() === "brush" && !hasClass())) return;
  viewer.setPointerCapture(event.pointerId);
  stroke = new Stroke(map.mouseEventToLatLng(event), tool() === "brush" ? activeCode : null);
  strokeType = event.pointerType;
}

function onPointerMove(event) {
  if (isStray(event)) return;
  const isRightButton = event.buttons === 2;
  if (isRightButton) map.panBy([-event.movementX, -event.movementY], { animate: false });
  const place = map.mouseEventToLatLng(event);
  stroke?.extend(place);
  showPolygon(place);
  showRing(isBrush() && event.pointerType !== "touch" ? map.mouseEventToContainerPoint(event) : null);
}

function onPointerUp(event) {
  if (isStray(event)) return;
  stroke?.finish();
  stroke = null;
}

function onClick({ latlng }) {
  if (tool() === "pan") inspect(Math.floor(latlng.lat), Math.floor(latlng.lng));
  if (tool() === "polygon" && hasClass()) addCorner(latlng, activeCode);
}

viewer.addEventListener("pointerdown", onPointerDown);
viewer.addEventListener("pointermove", onPointerMove);
viewer.addEventListener("pointerup", onPointerUp);
viewer.addEventListener("pointercancel", (event) => isStray(event) || cancelStroke());
viewer.addEventListener("pointerleave", () => showRing(null));
viewer.addEventListener("contextmenu", (event) => event.preventDefault());
map.on("click", onClick);
map.on("classchange", () => chosen === "polygon" || chooseTool("brush"));
for (const button of buttons) button.onclick = () => chooseTool(button.dataset.tool);
showTool();
