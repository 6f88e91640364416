// Keeping the map in view up to date: a draft of all of it at once, and then the settled model's, piece by piece.

import { isImageDrawn } from "./image.js";
import { connectOverlayControls, paintTile, readTile } from "./overlay.js";
import { get } from "./server.js";
import { isCurrent, scene, state, watch } from "./state.js";
import { CanvasTiles, TILE_SIZE, windowAround } from "./tiles.js";
import { level, map } from "./viewer.js";

// In a view of more tiles than this, a draft classifies every second row and column.
const MOST_FINE_TILES = 4;
// One request covers up to so many tiles a side. Small pieces repeat their margins, and large ones hold up an edit.
const PIECE_SIDE = { ahead: 2, draft: 8, settled: 3 };
const READ_AHEAD = { kind: "ahead", key: "ahead" };

const layer = new CanvasTiles(loadNext, { zIndex: 2, className: "prediction" }).addTo(map);
let request = null;

function draftSource() {
  const step = layer.inView().length > MOST_FINE_TILES ? 2 : 1;
  return { kind: "draft", key: `draft ${state.draft.revision}`, revision: state.draft.revision, settled: 0, step };
}

/** What the view should come to show. Without a model its bands are only read, so that the first draft is quick. */
function finalSource() {
  const { settled, draft, revision } = state;
  if (isCurrent(settled) && (level() <= scene.exact_levels || settled.maps_overviews)) {
    return { kind: "settled", key: `settled ${revision}`, revision, settled: 1, step: 1 };
  }
  return draft ? draftSource() : READ_AHEAD;
}

/** The share of the view that is drawn, and whether it will then be that of the exported map. */
export function viewProgress() {
  const source = finalSource();
  const tiles = layer.inView();
  const drawn = tiles.filter((tile) => tile.drawn === source.key);
  return {
    share: tiles.length ? drawn.length / tiles.length : 1,
    isExact: source.kind === "settled" && level() <= scene.exact_levels,
    hasFailed: drawn.some((tile) => tile.hasFailed),
  };
}

/** The class and the confidence that are shown at a pixel of the scene, or null. */
export function predictionAt(row, col) {
  const ownRow = row >> level();
  const ownCol = col >> level();
  const holds = (start, place) => start <= place && place < start + TILE_SIZE;
  const tile = layer.inView().find((one) => holds(one.row, ownRow) && holds(one.col, ownCol));
  return tile ? readTile(tile, ownRow - tile.row, ownCol - tile.col) : null;
}

/** The most urgent request: its source, and the tiles that it covers. */
function nextPiece() {
  const source = finalSource();
  const waiting = layer.inView().filter((tile) => tile.drawn !== source.key);
  if (source.kind === "settled" && isCurrent(state.draft)) {
    const draft = draftSource();
    const outdated = waiting.filter((tile) => tile.drawn !== draft.key);
    if (outdated.length) return pieceOf(draft, outdated);
  }
  const isHeldBack = source.kind === "ahead" && !isImageDrawn();
  return waiting.length && !isHeldBack ? pieceOf(source, waiting) : null;
}

function pieceOf(source, tiles) {
  const [top, left] = windowAround(tiles);
  const side = PIECE_SIDE[source.kind] * TILE_SIZE;
  const cell = (tile) => `${Math.floor((tile.row - top) / side)} ${Math.floor((tile.col - left) / side)}`;
  return { source, tiles: tiles.filter((tile) => cell(tile) === cell(tiles[0])) };
}

async function fetchAnswer({ source, tiles }, signal) {
  const place = { level: tiles[0].level, window: windowAround(tiles) };
  if (source.kind === "ahead") {
    await get("prepare", place, signal);
    return null;
  }
  const { revision, settled, step } = source;
  const response = await get("map", { ...place, revision, settled, step }, signal);
  // A newer model has taken its place, and the news of that is on its way.
  if (response.status === 204) await new Promise((_, reject) => (signal.onabort = () => reject(signal.reason)));
  const [rows, cols] = response.headers.get("Map-Shape").split(",").map(Number);
  const bytes = await response.arrayBuffer();
  const codes = new Int32Array(bytes, 0, rows * cols);
  const levels = new Uint8Array(bytes, codes.byteLength);
  return { top: place.window[0], left: place.window[1], rows, cols, step, codes, levels };
}

async function loadNext() {
  map.fire("predictionchange");
  const piece = request ? null : nextPiece();
  if (!piece) return;
  const { source, tiles } = piece;
  request = new AbortController();
  try {
    const answer = await fetchAnswer(piece, request.signal);
    for (const tile of tiles) {
      tile.answer = answer;
      paintTile(tile);
      layer.markDrawn(tile, source.key);
    }
  } catch (error) {
    layer.markFailed(tiles, source.key, error);
  }
  request = null;
  loadNext();
}

function dropOutdated() {
  request?.abort();
  loadNext();
}

function clearWithoutModel(hasModel) {
  for (const tile of hasModel ? [] : layer.tiles) {
    tile.answer = null;
    paintTile(tile);
  }
}

connectOverlayControls(layer);
map.on("imagechange", loadNext);
map.on("zoomend", dropOutdated);
watch(({ draft, settled }) => [draft?.revision, settled?.revision], dropOutdated);
watch(({ draft, settled }) => Boolean(draft || settled), clearWithoutModel);
watch(({ classes }) => classes, () => layer.tiles.forEach(paintTile));
