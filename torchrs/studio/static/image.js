// The scene's picture, and the choice of its bands and stretch.

import { byId, element, notifyOfError, swatch } from "./dom.js";
import { get, getJson } from "./server.js";
import { scene } from "./state.js";
import { CanvasTiles, TILE_SIZE, windowAround } from "./tiles.js";
import { map, windowInView } from "./viewer.js";

const CHANNELS = { Red: "#e0564b", Green: "#3fa45b", Blue: "#4b8be0" };
const MOST_REQUESTS = 2;

const layer = new CanvasTiles(loadNext, { zIndex: 1 }).addTo(map);
const channels = Object.entries(CHANNELS).map(makeChannel);
const loading = new Set();
let display = null;
let stretching = new AbortController();

/** Whether all that is in view has been drawn. The map fires "imagechange" when that may have changed. */
export const isImageDrawn = () => display !== null && layer.inView().every((tile) => tile.drawn === display);

function makeChannel([name, colour], position) {
  const options = scene.bands.map((band) => new Option(band.name, band.number));
  const band = element("select", { ariaLabel: `${name} band`, onchange: () => stretch() }, ...options);
  band.value = scene.rgb[position];
  const limit = (title) => element("input", { type: "number", step: "any", title, onchange: redraw });
  const low = limit(`The value with no ${name.toLowerCase()}`);
  const high = limit(`The value with full ${name.toLowerCase()}`);
  byId("channels").append(swatch(colour), band, low, high);
  return { band, low, high };
}

const valuesOf = (part) => channels.map((channel) => Number(channel[part].value));

/** Take the limits from the whole scene, or from the `window` in `query`. */
async function stretch(query = {}) {
  stretching.abort();
  stretching = new AbortController();
  try {
    const wanted = { bands: valuesOf("band"), clip: byId("clip").value, ...query };
    const { low, high } = await getJson("stretch", wanted, stretching.signal);
    channels.forEach((channel, position) => {
      const span = high[position] - low[position];
      channel.low.value = rounded(low[position], span);
      channel.high.value = rounded(high[position], span);
    });
    redraw();
  } catch (error) {
    notifyOfError(error);
  }
}

/** A value to within a hundredth of a span. */
function rounded(value, span) {
  const decimals = span > 0 ? Math.ceil(2 - Math.log10(span)) : 6;
  return Number(value.toFixed(Math.min(Math.max(decimals, 0), 20)));
}

function redraw() {
  display = { bands: valuesOf("band"), low: valuesOf("low"), high: valuesOf("high"), gamma: byId("gamma").value };
  loadNext();
}

function loadNext() {
  if (display === null) return;
  const waiting = layer.inView().filter((tile) => tile.drawn !== display && !loading.has(tile));
  for (const tile of waiting.slice(0, MOST_REQUESTS - loading.size)) load(tile, display);
  map.getContainer().dataset.image = isImageDrawn() ? "drawn" : "loading";
  map.fire("imagechange");
}

async function load(tile, shown) {
  loading.add(tile);
  try {
    const response = await get("image", { ...shown, level: tile.level, window: windowAround([tile]) });
    const picture = await createImageBitmap(await response.blob());
    const context = tile.canvas.getContext("2d");
    context.clearRect(0, 0, TILE_SIZE, TILE_SIZE);
    context.drawImage(picture, 0, 0);
    layer.markDrawn(tile, shown);
  } catch (error) {
    layer.markFailed([tile], shown, error);
  }
  loading.delete(tile);
  loadNext();
}

byId("clip").onchange = () => stretch();
byId("gamma").oninput = redraw;
byId("stretch-view").onclick = () => stretch({ window: windowInView() });
stretch();
