// Draws the visible part of an image and its boxes on a canvas.

import { viewport } from "./viewport.js";

const GOLDEN_ANGLE = 222.5;
// In CSS pixels.
const LINE_WIDTH = 2;
const SMALL_BOX_SIDE = 24;
const TAG_HEIGHT = 16;
// A permanent tag covers at most this fraction of its box's width and height.
const MAX_TAG_FRACTION = 0.4;

export const getColour = (index) => `hsl(${index * GOLDEN_ANGLE} 100% 65%)`;

const intersects = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const contains = (a, b) => a.left <= b.left && a.top <= b.top && a.right >= b.right && a.bottom >= b.bottom;

// `proposals` and `exampleBoxes` are in the pixels of an image of `width` by `height`.
// `highlight` is null, or has the index of a box and whether the other boxes fade.
export function drawView(canvas, { bitmap, fullBitmap, width, height, proposals = [], exampleBoxes = [], highlight }) {
  canvas.style.setProperty("--aspect", width / height);
  const bounds = new DOMRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  canvas.width = Math.max(1, Math.round(bounds.width * devicePixelRatio));
  canvas.height = Math.max(1, Math.round(bounds.height * devicePixelRatio));
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);

  const [scaleX, scaleY] = [(bounds.width * viewport.zoom) / width, (bounds.height * viewport.zoom) / height];
  const mapToCanvas = ([x1, y1, x2, y2]) =>
    new DOMRect((x1 - viewport.left * width) * scaleX, (y1 - viewport.top * height) * scaleY, (x2 - x1) * scaleX, (y2 - y1) * scaleY);
  const imageRect = mapToCanvas([0, 0, width, height]);
  const source = (imageRect.width * devicePixelRatio > bitmap.width && fullBitmap) || bitmap;
  context.imageSmoothingQuality = "high";
  context.drawImage(source, imageRect.x, imageRect.y, imageRect.width, imageRect.height);

  const rects = proposals.map(({ box }) => mapToCanvas(box));
  context.globalAlpha = highlight?.fadesOthers ? 0.15 : 1;
  for (const [index, rect] of [...rects.entries()].reverse()) {
    strokeRect(context, rect, getColour(index), Math.min(rect.width, rect.height) < SMALL_BOX_SIDE ? 1 : LINE_WIDTH);
  }
  context.globalAlpha = 1;
  for (const rect of exampleBoxes.map(mapToCanvas)) {
    strokeRect(context, rect, "black", 2 * LINE_WIDTH);
    context.setLineDash([6, 4]);
    strokeRect(context, rect, "white", LINE_WIDTH);
    context.setLineDash([]);
  }

  context.font = "600 12px system-ui, sans-serif";
  context.textBaseline = "middle";
  const getTexts = (index) => [`${index + 1} ${proposals[index].label ?? ""}`.trim(), `${index + 1}`];
  if (!highlight?.fadesOthers) drawFittingTags(context, rects, getTexts, bounds);
  if (highlight) drawHighlight(context, rects[highlight.index], getTexts(highlight.index)[0], highlight.index, bounds);
}

function strokeRect(context, { x, y, width, height }, colour, lineWidth) {
  Object.assign(context, { strokeStyle: colour, lineWidth }).strokeRect(x, y, width, height);
}

const measureTag = (context, text) => context.measureText(text).width + 6;

function drawTag(context, { x, y, width, height }, text, index) {
  context.fillStyle = getColour(index);
  context.fillRect(x, y, width, height);
  context.fillStyle = "black";
  context.fillText(text, x + 3, y + 1 + height / 2);
}

// A tag goes in a corner of its own box, where it covers no other tag and no small box.
function drawFittingTags(context, rects, getTexts, bounds) {
  const isLarge = ({ width, height }) => Math.min(width, height) * MAX_TAG_FRACTION >= TAG_HEIGHT;
  const obstacles = rects.filter((rect) => !isLarge(rect) && intersects(rect, bounds));
  for (const [index, rect] of rects.entries()) {
    if (!isLarge(rect) || !intersects(rect, bounds)) continue;
    const [fullText, rank] = getTexts(index);
    const text = measureTag(context, fullText) <= rect.width && fullText !== rank ? fullText : rank;
    const width = measureTag(context, text);
    if (text === rank && width > rect.width * MAX_TAG_FRACTION) continue;
    const tagRect = [rect.top, rect.bottom - TAG_HEIGHT]
      .flatMap((y) => [rect.left, rect.right - width].map((x) => new DOMRect(x, y, width, TAG_HEIGHT)))
      .find((corner) => contains(bounds, corner) && !obstacles.some((other) => intersects(corner, other)));
    if (!tagRect) continue;
    obstacles.push(tagRect);
    drawTag(context, tagRect, text, index);
  }
}

// The tag goes above the box, or below it if there is no room.
function drawHighlight(context, rect, text, index, bounds) {
  strokeRect(context, rect, getColour(index), 1.5 * LINE_WIDTH);
  const width = measureTag(context, text);
  const x = Math.max(0, Math.min(rect.left, bounds.width - width));
  const y = rect.top >= TAG_HEIGHT ? rect.top - TAG_HEIGHT : Math.min(rect.bottom, bounds.height - TAG_HEIGHT);
  drawTag(context, new DOMRect(x, y, width, TAG_HEIGHT), text, index);
}
