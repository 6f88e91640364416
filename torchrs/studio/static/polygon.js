// A polygon that is being drawn, corner by corner.

import { edit } from "./saving.js";
import { classOf } from "./state.js";
import { L, map } from "./viewer.js";

// A click within so many of the screen's pixels of a corner is on that corner.
const REACH = 9;

const outline = L.polygon([], { color: "#fff", weight: 2, dashArray: "5 5", fillOpacity: 0.5, interactive: false });
const handle = L.circleMarker([0, 0], { radius: 5, color: "#fff", fillColor: "#000", fillOpacity: 0.6, interactive: false });
let corners = [];
let code = null;

const isAt = (corner, place) => map.project(corner).distanceTo(map.project(place)) <= REACH;

/** A click on the first corner closes the polygon, and so does a second click on the last. */
export function addCorner(place, classCode) {
  code = classCode;
  if (corners.length && (isAt(corners[0], place) || isAt(corners.at(-1), place))) return closePolygon();
  corners.push(place);
  showPolygon();
}

export function removeCorner() {
  corners.pop();
  showPolygon();
}

export function closePolygon() {
  if (corners.length < 3) return;
  const sketch = L.polygon(corners, { ...outline.options }).addTo(map);
  edit("draw", { points: corners.map(({ lat, lng }) => [lng, lat]), radius: null, code }, sketch);
  cancelPolygon();
}

export function cancelPolygon() {
  corners = [];
  showPolygon();
}

/** `pointer` is where the next corner would go. */
export function showPolygon(pointer = null) {
  if (!corners.length) {
    outline.remove();
    handle.remove();
    return;
  }
  outline.setLatLngs(pointer ? [...corners, pointer] : corners).addTo(map);
  outline.setStyle({ fillColor: classOf(code).colour });
  handle.setLatLng(corners[0]).addTo(map);
}
