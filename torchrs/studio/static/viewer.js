// The Leaflet map. Its latitudes are the scene's rows and its longitudes the columns, and zoom 0 is full resolution.

import * as L from "../leaflet/leaflet-src.esm.js";
import { byId } from "./dom.js";
import { scene } from "./state.js";

export { L };

const MOST_ZOOM = 6;
const LEAST_SCENE_PIXELS = 128;
// So much scrolling zooms by a factor of two. A pinch on a trackpad comes as a wheel with Ctrl, in smaller steps.
const WHEEL_PER_ZOOM = 100;
const PINCH_FACTOR = 4;
const LINE_PIXELS = 34;

export const sceneBounds = L.latLngBounds([0, 0], [scene.rows, scene.cols]);
export const leastZoom = Math.min(0, Math.floor(Math.log2(LEAST_SCENE_PIXELS / Math.max(scene.rows, scene.cols))));

export const map = L.map("viewer", {
  crs: { ...L.CRS.Simple, transformation: new L.Transformation(1, 0, 1, 0) },
  minZoom: leastZoom,
  maxZoom: MOST_ZOOM,
  attributionControl: false,
  zoomControl: false,
  boxZoom: false,
  doubleClickZoom: false,
  scrollWheelZoom: false,
  fadeAnimation: false,
  keyboard: false,
});

/** The level of overview in view: each of its pixels stands for 2 ** level of the scene's a side. */
export const level = () => Math.max(0, -Math.round(map.getZoom()));

export const fit = () => map.fitBounds(sceneBounds, { animate: false });

/** Go to a place, close enough to see single pixels. */
export const goTo = (row, col) => map.setView([row, col], Math.max(map.getZoom(), 2));

/** The row, col, rows and cols in view, in the scene's pixels. */
export function windowInView() {
  const bounds = map.getBounds();
  const sides = [bounds.getNorth() - bounds.getSouth(), bounds.getEast() - bounds.getWest()];
  return [bounds.getSouth(), bounds.getWest(), ...sides].map(Math.ceil);
}

function zoomByWheel() {
  let scrolled = 0;
  const onWheel = (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? LINE_PIXELS : 1) * (event.ctrlKey ? PINCH_FACTOR : 1);
    scrolled = pixels * scrolled > 0 ? scrolled + pixels : pixels;
    if (Math.abs(scrolled) < WHEEL_PER_ZOOM) return;
    map.setZoomAround(map.mouseEventToContainerPoint(event), map.getZoom() - Math.sign(scrolled));
    scrolled = 0;
  };
  map.getContainer().addEventListener("wheel", onWheel, { passive: false });
}

function showScale() {
  const factor = 2 ** Math.abs(Math.round(map.getZoom()));
  const zoom = map.getZoom() < 0 ? `1:${factor}` : `${factor}:1`;
  const size = scene.pixel_metres ? `${Number(scene.pixel_metres.toPrecision(2))} m pixels · ` : "";
  byId("scale").textContent = size + zoom;
}

/** The view is kept in the address, so that a reload comes back to it. */
function restoreView() {
  const [zoom, row, col] = location.hash.slice(1).split("/").map(Number);
  if ([zoom, row, col].every(Number.isFinite)) map.setView([row, col], zoom);
  else fit();
  map.on("moveend", () => {
    const { lat, lng } = map.getCenter();
    history.replaceState(null, "", `#${map.getZoom()}/${lat.toFixed(2)}/${lng.toFixed(2)}`);
  });
}

restoreView();
zoomByWheel();
showScale();
map.on("zoomend", showScale);
byId("zoom-in").onclick = () => map.zoomIn();
byId("zoom-out").onclick = () => map.zoomOut();
byId("zoom-fit").onclick = fit;
byId("zoom-native").onclick = () => map.setZoom(0);
