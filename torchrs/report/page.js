const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
// Leaflet's latitude is minus the row, and its longitude the column. At zoom 0 a pixel of the map is one of the screen.
const bounds = L.latLngBounds([-data.rows, 0], [0, data.cols]);

const viewer = L.map("viewer", {
  crs: L.CRS.Simple,
  minZoom: -20,
  maxZoom: 7,
  zoomSnap: 0,
  zoomAnimation: false,
  wheelDebounceTime: 10,
  wheelPxPerZoomLevel: 100,
  zoomControl: false,
  attributionControl: false,
  // One finger scrolls the page. Two move and zoom the map.
  dragging: !matchMedia("(pointer: coarse)").matches,
});

function fit() {
  viewer.options.minZoom = -20;
  viewer.fitBounds(bounds, { animate: false });
  viewer.options.minZoom = viewer.getZoom() - 1;
}

// Layers

const overlays = [...document.querySelectorAll("#viewer > .overlay")];
const overlayPane = viewer.createPane("overlays");
L.imageOverlay(byId("image"), bounds, { pane: "tilePane", alt: byId("image").alt }).addTo(viewer);
for (const overlay of overlays) {
  const kind = overlay instanceof SVGElement ? L.svgOverlay : L.imageOverlay;
  kind(overlay, bounds, { pane: "overlays" }).addTo(viewer);
}

function showControls() {
  for (const overlay of overlays) {
    overlay.toggleAttribute("hidden", overlay.id !== byId("layer").value);
  }
  overlayPane.style.opacity = byId("opacity").value / 100;
  byId("divider").style.left = `${byId("swipe").value}%`;
  const edge = viewer.containerPointToLayerPoint([(viewer.getSize().x * byId("swipe").value) / 100, 0]);
  const far = edge.add(viewer.getSize());
  overlayPane.style.clipPath = `polygon(${edge.x}px ${edge.y}px, ${far.x}px ${edge.y}px, ${far.x}px ${far.y}px, ${edge.x}px ${far.y}px)`;
}

// The pixel under the pointer

const probe = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
probe.canvas.width = probe.canvas.height = 1;

// The position of a pixel's colour among a layer's, or -1 for nodata. A browser may add noise to what a canvas gives.
function valueAt(id, col, row) {
  probe.clearRect(0, 0, 1, 1);
  probe.drawImage(byId(id), col, row, 1, 1, 0, 0, 1, 1);
  const seen = probe.getImageData(0, 0, 1, 1).data;
  const distances = data[id].map((colour) => {
    const channels = colour.match(/\w\w/g).map((digits) => parseInt(digits, 16));
    return Math.hypot(...channels.map((channel, at) => channel - seen[at]));
  });
  return seen[3] < 8 ? -1 : distances.indexOf(Math.min(...distances));
}

function describePosition(col, row) {
  const place = `row ${row}, column ${col}`;
  if (!data.transform) return place;
  const [a, b, c, d, e, f] = data.transform;
  const x = a * (col + 0.5) + b * (row + 0.5) + c;
  const y = d * (col + 0.5) + e * (row + 0.5) + f;
  return `x ${x.toFixed(data.digits)}, y ${y.toFixed(data.digits)} · ${place}`;
}

function inspect({ latlng, originalEvent }) {
  const { naturalWidth: width, naturalHeight: height } = byId("map");
  const col = Math.floor((latlng.lng * width) / data.cols);
  const row = Math.floor((-latlng.lat * height) / data.rows);
  byId("readout").hidden = col < 0 || row < 0 || col >= width || row >= height;
  if (byId("readout").hidden) return;

  const position = valueAt("map", col, row);
  const percent = data.confidence && position >= 0 ? valueAt("confidence", col, row) : -1;
  byId("readout-class").textContent = data.titles[position] ?? "No data";
  byId("readout-value").textContent = percent < 0 ? "" : `${data.measure} ${(percent / 100).toFixed(2)}`;
  byId("readout-footprint").textContent = originalEvent.target.dataset?.about ?? "";
  // A reduced picture shows the map's pixel at the centre of each of its own.
  const ownCol = Math.floor(((col + 0.5) * data.cols) / width);
  const ownRow = Math.floor(((row + 0.5) * data.rows) / height);
  byId("readout-position").textContent = describePosition(ownCol, ownRow);
}

// Events

viewer.on("mousemove click", inspect);
viewer.on("mouseout movestart", () => (byId("readout").hidden = true));
viewer.on("move viewreset resize", showControls);
viewer.on("zoom", () => {
  const isReduced = 2 ** viewer.getZoom() * data.cols < byId("image").naturalWidth;
  byId("viewer").classList.toggle("zoomed-out", isReduced);
});
byId("overview").addEventListener("input", showControls);
byId("in").addEventListener("click", () => viewer.zoomIn());
byId("out").addEventListener("click", () => viewer.zoomOut());
byId("fit").addEventListener("click", fit);
addEventListener("load", () => viewer.fire("zoom"));
fit();
