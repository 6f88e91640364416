// Colours as the 32-bit pixels of an ImageData, on a little-endian machine.

const MAGMA = ["#000004", "#51127c", "#b73779", "#fc8961", "#fcfdbf"];
const LEVELS = 255;

export const CONFIDENCE_GRADIENT = `linear-gradient(90deg, ${MAGMA})`;

const channelsOf = (colour) => [1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16));

const packed = ([red, green, blue]) => (red | (green << 8) | (blue << 16) | (255 << 24)) >>> 0;

export const pixelOf = (colour) => packed(channelsOf(colour));

/** The server sends a confidence as a level from 1 to 255. */
export const confidenceOf = (level) => (level - 1) / (LEVELS - 1);

export const CONFIDENCE_PIXELS = Uint32Array.from({ length: LEVELS + 1 }, (_, level) => {
  const place = Math.max(confidenceOf(level), 0) * (MAGMA.length - 1);
  const lower = channelsOf(MAGMA[Math.floor(place)]);
  const upper = channelsOf(MAGMA[Math.ceil(place)]);
  return packed(lower.map((value, channel) => Math.round(value + (upper[channel] - value) * (place % 1))));
});
