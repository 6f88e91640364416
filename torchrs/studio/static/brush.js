// The brush and the eraser. Their size is in the screen's pixels, so zooming in makes them finer.

import { byId } from "./dom.js";
import { edit } from "./saving.js";
import { classOf } from "./state.js";
import { L, map } from "./viewer.js";

const size = () => byId("brush-size").valueAsNumber;

export function resizeBrush(steps) {
  byId("brush-size").stepUp(steps);
  sizeRing();
}

function sizeRing() {
  const { style } = byId("brush-ring");
  style.width = style.height = `${size()}px`;
}

/** Show the brush's outline at a point of the viewer, or with null hide it. */
export function showRing(point) {
  const ring = byId("brush-ring");
  ring.hidden = point === null;
  if (point) Object.assign(ring.style, { left: `${point.x}px`, top: `${point.y}px` });
}

/** One stroke. With null as its class, it erases. */
export class Stroke {
  constructor(place, code) {
    this.code = code;
    this.radius = size() / 2 / 2 ** map.getZoom();
    const color = code === null ? "#fff" : classOf(code).colour;
    this.line = L.polyline([place, place], { color, weight: size(), opacity: 0.8, interactive: false }).addTo(map);
  }

  extend(place) {
    this.line.addLatLng(place);
  }

  finish() {
    const points = this.line.getLatLngs().map(({ lat, lng }) => [lng, lat]);
    edit("draw", { points, radius: this.radius, code: this.code }, this.line);
  }

  cancel() {
    this.line.remove();
  }
}

byId("brush-size").oninput = sizeRing;
sizeRing();
