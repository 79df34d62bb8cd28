// Connects the controls to the service and the views.

import { ApiKeyError, callService } from "./api.js";
import { getOptions, isChecked, restoreState, saveState, setRefiners, updateControls } from "./controls.js";
import { getElement } from "./elements.js";
import { fetchPreview, fetchResult, returnsAllObjects } from "./results.js";
import { addViewerListeners } from "./viewer.js";
import { zoomViewport } from "./viewport.js";
import { copyCommand, renderResult } from "./views.js";

// Only the slider changes `rankedCount`. `objectCount` applies to a result with one box for each
// object, and every new result starts with all of them.
const state = restoreState() ?? { image: null, exampleBoxes: [], rankedCount: 10, objectCount: Infinity };
let preview = null;
let result = null;
let hasRefiners = false;
let abortController = new AbortController();

const getCountName = () => (result && returnsAllObjects(result.options) ? "objectCount" : "rankedCount");
const renderCurrentResult = () => renderResult(result, state[getCountName()]);

function setStatus(text, { failed = false, busy = false } = {}) {
  getElement("status").textContent = text;
  getElement("status").classList.toggle("failed", failed);
  getElement("retry").hidden = !failed;
  getElement("clear-examples").hidden = !state.exampleBoxes.length;
  document.querySelector("main").ariaBusy = busy;
  // An outdated result cannot be copied or downloaded.
  getElement("details").inert = getElement("copy").disabled = busy;
  getElement("copy-status").textContent = "";
}

function describeResult() {
  const { width, height, proposals } = result.reply;
  const size = `${state.image.name}: ${width} × ${height} pixels.`;
  if (!proposals.length) return `${size} No boxes were found.`;
  if (!state.exampleBoxes.length) return size;
  const objects = `${proposals.length} ${proposals.length === 1 ? "object" : "objects"}`;
  return `${objects} of this kind in ${state.image.name}, including your ${state.exampleBoxes.length === 1 ? "example" : "examples"}.`;
}

async function updateResult() {
  abortController.abort();
  const { signal } = (abortController = new AbortController());
  const request = { image: state.image, key: getElement("key").value, signal };
  // Every `await` below goes through this, so a superseded update changes nothing.
  const throwIfAborted = (value) => signal.throwIfAborted() ?? value;
  setStatus(state.image ? "Working…" : "Drop, paste or choose an image.", { busy: Boolean(state.image) });
  try {
    if (!hasRefiners) {
      const response = await callService("info", request.key, { signal });
      setRefiners(throwIfAborted(await response.json()).refiners);
      hasRefiners = true;
    }
    if (!state.image) return updateControls(null, false);
    if (preview?.image !== state.image) preview = throwIfAborted(await fetchPreview(request));
    if (!preview.choices.refiners[getElement("refiner").value].has_embeddings) state.exampleBoxes = [];
    updateControls(preview.choices, state.exampleBoxes.length > 0);
    saveState(state);
    const options = getOptions();
    if (state.exampleBoxes.length) options.example_boxes = JSON.stringify(state.exampleBoxes);
    const parts = { rankedCount: state.rankedCount, hasBefore: isChecked("compare"), hasEdgeMap: isChecked("edges") };
    const newResult = throwIfAborted(await fetchResult(request, options, parts));
    if (result?.preview !== preview) zoomViewport(0);
    if (result && JSON.stringify(result.reply) !== JSON.stringify(newResult.reply)) state.objectCount = Infinity;
    result = { ...newResult, preview };
    renderCurrentResult();
    setStatus(describeResult());
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof ApiKeyError) getElement("key-field").hidden = false;
    [result, state.objectCount] = [null, Infinity];
    renderCurrentResult();
    setStatus(error.message, { failed: true });
  }
}

async function loadFile([file], isPasted = false) {
  if (!file) return;
  // Clear the input, so that selecting the same file fires `change` again.
  getElement("file").value = "";
  try {
    state.image = { name: file.name, isPasted, bytes: await file.arrayBuffer() };
  } catch {
    return setStatus(`The browser cannot read ${file.name}.`, { failed: true });
  }
  setExamples([]);
}

function setExamples(boxes) {
  state.exampleBoxes = boxes;
  updateResult();
}

addViewerListeners((box, isAdded) => {
  if (result.preview.image !== state.image || getElement("draw").hidden) return;
  // Rounding inwards keeps a box at the border inside the image.
  const roundedBox = box.map((value, axis) => (axis < 2 ? Math.ceil : Math.floor)(value * 10) / 10);
  setExamples([...(isAdded ? state.exampleBoxes : []), roundedBox]);
});
getElement("clear-examples").addEventListener("click", () => setExamples([]));
getElement("source").addEventListener("submit", (event) => {
  event.preventDefault();
  updateResult();
});
getElement("file").addEventListener("change", () => loadFile(getElement("file").files));
getElement("key").addEventListener("change", updateResult);
getElement("retry").addEventListener("click", updateResult);
getElement("controls").addEventListener("change", () => {
  updateControls(preview?.image === state.image ? preview.choices : null, state.exampleBoxes.length > 0);
  updateResult();
});
getElement("count").addEventListener("input", ({ target }) => {
  state[getCountName()] = target.valueAsNumber;
  renderCurrentResult();
});
getElement("count").addEventListener("change", () => saveState(state));
getElement("copy").addEventListener("click", copyCommand);
document.addEventListener("paste", (event) => loadFile(event.clipboardData.files, true));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  loadFile(event.dataTransfer.files);
});
updateResult();
