// A layer of canvases that are drawn again in place, and only while they are in view.

import { notifyOfError } from "./dom.js";
import { isConnected, scene, watch } from "./state.js";
import { L, leastZoom, level, map, sceneBounds } from "./viewer.js";

export const TILE_SIZE = scene.tile_size;

export class CanvasTiles extends L.GridLayer {
  /** Each has a `canvas`, a `level`, its `row` and `col` there, and the key of what it has `drawn`. */
  tiles = new Set();

  /** `update` is called whenever other tiles may have come into view. */
  constructor(update, options) {
    const zooms = { minZoom: leastZoom, maxNativeZoom: 0, updateWhenZooming: false, updateWhenIdle: false };
    super({ tileSize: TILE_SIZE, bounds: sceneBounds, ...zooms, ...options });
    this.update = () => requestAnimationFrame(update);
    this.on("tileunload tileabort", (event) => this.tiles.delete(event.tile.record));
    map.on("moveend", this.update);
    watch(() => isConnected, () => this.retryFailed());
  }

  createTile({ x, y, z }, onFirstDrawn) {
    const canvas = Object.assign(document.createElement("canvas"), { width: TILE_SIZE, height: TILE_SIZE });
    canvas.record = { canvas, level: Math.abs(z), row: y * TILE_SIZE, col: x * TILE_SIZE, drawn: null, onFirstDrawn };
    this.tiles.add(canvas.record);
    this.update();
    return canvas;
  }

  /** Those in view, from the middle outwards. */
  inView() {
    const view = map.getBounds();
    const distance = (tile) => map.distance(boundsOf(tile).getCenter(), view.getCenter());
    const visible = [...this.tiles].filter((tile) => tile.level === level() && view.overlaps(boundsOf(tile)));
    return visible.sort((one, other) => distance(one) - distance(other));
  }

  /** Until a tile is first drawn, Leaflet keeps those of the last zoom in its place. */
  markDrawn(tile, key) {
    if (tile.drawn === null && this.tiles.has(tile)) tile.onFirstDrawn(null, tile.canvas);
    tile.drawn = key;
    tile.hasFailed = false;
  }

  /** A tile that fails is left as it is, and not asked for again until something changes. */
  markFailed(tiles, key, error) {
    if (error.name === "AbortError") return;
    notifyOfError(error);
    for (const tile of tiles) {
      this.markDrawn(tile, key);
      tile.hasFailed = true;
    }
  }

  retryFailed() {
    for (const tile of this.tiles) {
      if (tile.hasFailed) tile.drawn = "nothing";
    }
    this.update();
  }
}

function boundsOf({ row, col, level }) {
  const scale = 2 ** level;
  return L.latLngBounds([row * scale, col * scale], [(row + TILE_SIZE) * scale, (col + TILE_SIZE) * scale]);
}

/** The row, col, rows and cols around some tiles of one level. */
export function windowAround(tiles) {
  const rows = tiles.map((tile) => tile.row);
  const cols = tiles.map((tile) => tile.col);
  const top = Math.min(...rows);
  const left = Math.min(...cols);
  return [top, left, Math.max(...rows) + TILE_SIZE - top, Math.max(...cols) + TILE_SIZE - left];
}
