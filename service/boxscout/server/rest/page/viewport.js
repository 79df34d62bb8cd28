// The visible part of the image, which all canvases share. Positions are fractions of a side.

const MAX_ZOOM = 64;

const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

export const viewport = { zoom: 1, left: 0, top: 0 };

// Converts a position on the canvas to one in the image.
export const mapToImage = ([x, y]) => [viewport.left + x / viewport.zoom, viewport.top + y / viewport.zoom];

// Moves the image by a fraction of the canvas.
export function panViewport(dx, dy) {
  const maxOffset = 1 - 1 / viewport.zoom;
  viewport.left = clamp(viewport.left - dx / viewport.zoom, 0, maxOffset);
  viewport.top = clamp(viewport.top - dy / viewport.zoom, 0, maxOffset);
}

// Zooms about a position on the canvas. A factor of 0 fits the whole image.
export function zoomViewport(factor, [x, y] = [0.5, 0.5]) {
  [viewport.left, viewport.top] = mapToImage([x, y]);
  viewport.zoom = clamp(viewport.zoom * factor, 1, MAX_ZOOM);
  panViewport(x, y);
}

// Centres a box, in fractions of the image, if its centre is not visible.
export function revealBox([x1, y1, x2, y2]) {
  const x = ((x1 + x2) / 2 - viewport.left) * viewport.zoom;
  const y = ((y1 + y2) / 2 - viewport.top) * viewport.zoom;
  if (Math.min(x, y) < 0 || Math.max(x, y) > 1) panViewport(0.5 - x, 0.5 - y);
}
