// Turns pointer, wheel and key events on the canvas into zooming, panning, hovering and selection.

import { getElement } from "./elements.js";
import { mapToImage, panViewport, viewport, zoomViewport } from "./viewport.js";

const ZOOM_STEP = 1.6;
const ZOOM_PER_WHEEL_PIXEL = 0.004;
const PAN_STEP = 0.15;
// In CSS pixels. A shorter movement is a click.
const MIN_DRAG_DISTANCE = 5;
const KEY_ACTIONS = {
  "+": () => zoomViewport(ZOOM_STEP),
  "=": () => zoomViewport(ZOOM_STEP),
  "-": () => zoomViewport(1 / ZOOM_STEP),
  0: () => zoomViewport(0),
  ArrowLeft: () => panViewport(PAN_STEP, 0),
  ArrowRight: () => panViewport(-PAN_STEP, 0),
  ArrowUp: () => panViewport(0, PAN_STEP),
  ArrowDown: () => panViewport(0, -PAN_STEP),
};

const getDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);

// What dragging does: it draws when there is nothing to pan, or when the draw button is pressed.
export function getDragMode() {
  const button = getElement("draw");
  if (viewport.zoom > 1 && (button.hidden || button.ariaPressed !== "true")) return "pan";
  return button.hidden ? "none" : "draw";
}

// The callbacks get points and boxes in fractions of the image.
export function addGestures(canvas, { onViewportChange, onHover, onClick, onDrawing, onDrawn }) {
  // The latest event of each pointer that is down.
  const pointers = new Map();
  let drag = null;

  function getPosition({ clientX, clientY }) {
    const { x, y, width, height } = canvas.getBoundingClientRect();
    return [(clientX - x) / width, (clientY - y) / height];
  }

  function getDraggedBox(event) {
    const [[x1, y1], [x2, y2]] = [drag.start, event].map((corner) => mapToImage(getPosition(corner)));
    const box = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
    return box.map((value) => Math.min(1, Math.max(0, value)));
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    const isPinch = pointers.size > 1;
    drag = { start: event, mode: isPinch ? "pan" : getDragMode(), hasMoved: isPinch };
    onDrawing(null);
  });
  canvas.addEventListener("pointermove", (event) => {
    const previous = pointers.get(event.pointerId);
    if (!previous) return onHover(mapToImage(getPosition(event)));
    pointers.set(event.pointerId, event);
    drag.hasMoved ||= getDistance(event, drag.start) >= MIN_DRAG_DISTANCE;
    if (drag.mode === "draw") return drag.hasMoved && onDrawing(getDraggedBox(event));
    const other = [...pointers.values()].find((pointer) => pointer !== event);
    const [[x, y], [previousX, previousY]] = [event, previous].map(getPosition);
    if (other) zoomViewport(getDistance(event, other) / (getDistance(previous, other) || 1), getPosition(other));
    else panViewport(x - previousX, y - previousY);
    onViewportChange();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (!pointers.delete(event.pointerId)) return;
    onDrawing(null);
    if (!drag.hasMoved) return onClick(mapToImage(getPosition(event)), event.shiftKey);
    if (drag.mode === "draw") onDrawn(getDraggedBox(event), event.shiftKey);
  });
  canvas.addEventListener("pointercancel", (event) => {
    pointers.delete(event.pointerId);
    onDrawing(null);
  });
  canvas.addEventListener("pointerleave", () => onHover(null));
  canvas.addEventListener("wheel", (event) => {
    // There is nothing to zoom out of, so the page scrolls.
    if (viewport.zoom === 1 && event.deltaY >= 0) return;
    event.preventDefault();
    zoomViewport(Math.exp(-event.deltaY * ZOOM_PER_WHEEL_PIXEL), getPosition(event));
    onViewportChange();
  });
  canvas.addEventListener("keydown", (event) => {
    if (!KEY_ACTIONS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEY_ACTIONS[event.key]();
    onViewportChange();
  });
  for (const [id, key] of Object.entries({ "zoom-in": "+", "zoom-out": "-", "zoom-reset": "0" })) {
    getElement(id).addEventListener("click", () => {
      KEY_ACTIONS[key]();
      onViewportChange();
    });
  }
  getElement("draw").addEventListener("click", ({ target }) => {
    target.ariaPressed = target.ariaPressed !== "true";
    onViewportChange();
  });
}
