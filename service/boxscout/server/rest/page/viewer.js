// The canvases and the table, which highlight each other's boxes.

import { drawView } from "./draw.js";
import { getElement } from "./elements.js";
import { addGestures, getDragMode } from "./gestures.js";
import { addTableListeners, renderTable } from "./table.js";
import { revealBox } from "./viewport.js";

// In the image's pixels. A smaller drawn box is unintentional.
const MIN_EXAMPLE_SIDE = 3;
const FIGURES = ["after", "before", "edge-map"].map(getElement);
const getCanvas = (figure) => figure.querySelector("canvas");
const mainCanvas = getCanvas(FIGURES[0]);

// By figure id: a view for `drawView`, an object with an `error`, or nothing.
let views = {};
let highlight = null;
let drawnBox = null;

const getSide = (axis) => (axis % 2 ? views.after.height : views.after.width);
const scaleToPixels = (fractions) => fractions.map((value, axis) => value * getSide(axis));
const getArea = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);

export function renderViewer(newViews, hasClasses = false) {
  [views, highlight] = [newViews, null];
  for (const figure of FIGURES) {
    const view = views[figure.id];
    figure.hidden = !view;
    getCanvas(figure).hidden = Boolean(view?.error);
    figure.querySelector(".failed")?.replaceChildren(view?.error ?? "");
  }
  getElement("listing").hidden = !views.after?.proposals.length;
  renderTable(views.after?.proposals ?? [], hasClasses);
  drawFigures();
}

function drawFigures() {
  mainCanvas.dataset.drag = getDragMode();
  drawMainFigure();
  for (const figure of FIGURES.slice(1)) {
    if (views[figure.id] && !views[figure.id].error) drawView(getCanvas(figure), views[figure.id]);
  }
}

function drawMainFigure() {
  if (!views.after) return;
  const exampleBoxes = [...views.after.exampleBoxes, ...(drawnBox ? [drawnBox] : [])];
  drawView(mainCanvas, { ...views.after, exampleBoxes, highlight });
}

// The index of the smallest box that contains `point`, or null.
function findBoxIndex(point) {
  const [x, y] = scaleToPixels(point);
  const matches = [...views.after.proposals.entries()].filter(([, { box }]) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3]);
  return matches.sort(([, a], [, b]) => getArea(a.box) - getArea(b.box))[0]?.[0] ?? null;
}

function setHighlight(index, fadesOthers) {
  highlight = index === null ? null : { index, fadesOthers };
  drawMainFigure();
}

// `onExample` gets a box in the image's pixels, and whether it adds to the current examples.
export function addViewerListeners(onExample) {
  const selectBox = (index, isAdded) => onExample(views.after.proposals[index].box, isAdded);
  addGestures(mainCanvas, {
    onViewportChange: drawFigures,
    onHover(point) {
      const index = point && views.after ? findBoxIndex(point) : null;
      if (index !== (highlight?.index ?? null)) setHighlight(index, false);
    },
    onClick(point, isAdded) {
      const index = findBoxIndex(point);
      setHighlight(index, false);
      if (index !== null) selectBox(index, isAdded);
    },
    onDrawing(box) {
      drawnBox = box && scaleToPixels(box);
      drawMainFigure();
    },
    onDrawn(fractions, isAdded) {
      const box = scaleToPixels(fractions);
      getElement("draw").ariaPressed = false;
      if (Math.min(box[2] - box[0], box[3] - box[1]) >= MIN_EXAMPLE_SIDE) onExample(box, isAdded);
      drawFigures();
    },
  });
  addTableListeners({
    onHighlight(index) {
      if (index !== null) revealBox(views.after.proposals[index].box.map((value, axis) => value / getSide(axis)));
      highlight = index === null ? null : { index, fadesOthers: true };
      drawFigures();
    },
    onSelect: selectBox,
  });
  const observer = new ResizeObserver(drawFigures);
  for (const figure of FIGURES) observer.observe(getCanvas(figure));
}
