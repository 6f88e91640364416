// How the map's tiles look: by class, by confidence, or hidden.

import { CONFIDENCE_GRADIENT, CONFIDENCE_PIXELS, confidenceOf, pixelOf } from "./colours.js";
import { byId } from "./dom.js";
import { classOf } from "./state.js";
import { TILE_SIZE } from "./tiles.js";

const choice = (value) => document.querySelector(`#overlay [value="${value}"]`);
const chosen = () => document.querySelector("#overlay :checked").value;

/** Show this overlay, or none if it is the one that is shown. */
export const toggleOverlay = (value) => choice(chosen() === value ? "none" : value).click();

/** The place of a tile's pixel in the `answer` that it was drawn from, or -1 beyond the scene. */
function placeOf(tile, row, col) {
  const { top, left, rows, cols, step } = tile.answer;
  const ownRow = Math.floor((tile.row + row - top) / step);
  const ownCol = Math.floor((tile.col + col - left) / step);
  return ownRow < rows && ownCol < cols ? ownRow * cols + ownCol : -1;
}

/** The class and the confidence at a pixel of a tile, or null. */
export function readTile(tile, row, col) {
  const place = tile.answer ? placeOf(tile, row, col) : -1;
  if (place < 0 || tile.answer.levels[place] === 0) return null;
  return { code: tile.answer.codes[place], confidence: confidenceOf(tile.answer.levels[place]) };
}

export function paintTile(tile) {
  const picture = new ImageData(TILE_SIZE, TILE_SIZE);
  if (tile.answer) fill(new Uint32Array(picture.data.buffer), tile);
  tile.canvas.getContext("2d").putImageData(picture, 0, 0);
}

function fill(pixels, tile) {
  const { codes, levels } = tile.answer;
  const showsConfidence = chosen() === "confidence";
  const palette = new Map();
  const classPixel = (code) => {
    if (!palette.has(code)) palette.set(code, pixelOf(classOf(code).colour));
    return palette.get(code);
  };
  for (let row = 0; row < TILE_SIZE; row++) {
    for (let col = 0; col < TILE_SIZE; col++) {
      const place = placeOf(tile, row, col);
      if (place < 0 || levels[place] === 0) continue;
      pixels[row * TILE_SIZE + col] = showsConfidence ? CONFIDENCE_PIXELS[levels[place]] : classPixel(codes[place]);
    }
  }
}

export function connectOverlayControls(layer) {
  const setOpacity = () => layer.setOpacity(chosen() === "none" ? 0 : byId("opacity").valueAsNumber);
  byId("opacity").oninput = setOpacity;
  byId("overlay").onchange = () => {
    byId("confidence-key").hidden = chosen() !== "confidence";
    layer.tiles.forEach(paintTile);
    setOpacity();
  };
  document.querySelector("#confidence-key i").style.background = CONFIDENCE_GRADIENT;
  setOpacity();
}
