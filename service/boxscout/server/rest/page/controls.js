// Reads options from the form, and persists the form in the session history.

import { getElement } from "./elements.js";

// Firefox's size limit for a history entry.
const MAX_HISTORY_BYTES = 15e6;

const getControls = () => [...getElement("controls").elements].filter((control) => control.id);
const getStateProperty = (control) => (control.type === "checkbox" ? "checked" : "value");

export const isChecked = (id) => getElement(id).checked && !getElement(id).disabled;

export function getOptions() {
  return Object.fromEntries([...new FormData(getElement("controls"))].filter(([, value]) => value));
}

export function setRefiners(names) {
  const selectedName = getElement("refiner").value;
  const options = [...names, "none"].map((name) => new Option(name, name, false, name === selectedName));
  getElement("refiner").replaceChildren(...options);
}

// Disables every choice that the service would refuse. `choices` is null until there is an image.
export function updateControls(choices, hasExamples) {
  const [method, refiner, tile] = ["method", "refiner", "tile"].map(getElement);
  const isRefined = refiner.value !== "none";
  restrictOptions(method, (value) => isRefined || value !== "dense");
  restrictOptions(refiner, (value) => value !== "none" || method.value !== "dense");

  const accepted = choices?.refiners[refiner.value];
  restrictOptions(tile, (value) => accepted?.tiles.includes(value) ?? true);
  const refusedTiles = [...tile.options].filter(({ disabled }) => disabled).map(({ text }) => text.toLowerCase());
  getElement("tile-note").hidden = !refusedTiles.length;
  getElement("tile-note").textContent = `Too many tiles for this service: ${refusedTiles.join(", ")}.`;

  getElement("distinct").disabled = !isRefined || hasExamples;
  getElement("labels").disabled = !isRefined || hasExamples || accepted?.has_classes === false;
  const hasUnrefinedTiles = choices?.refiners.none.tiles.includes(tile.value) ?? true;
  getElement("compare").disabled = !isRefined || hasExamples || method.value === "dense" || !hasUnrefinedTiles;
}

// A selection that is not allowed moves to the next option that is, or else to the first.
function restrictOptions(select, isAllowed) {
  const options = [...select.options];
  for (const option of options) option.disabled = !isAllowed(option.value);
  const replacement = [...options.slice(select.selectedIndex), ...options].find(({ disabled }) => !disabled);
  if (replacement) replacement.selected = true;
}

// The API key is not saved.
export function saveState(state) {
  const values = Object.fromEntries(getControls().map((control) => [control.id, control[getStateProperty(control)]]));
  const fits = state.image && state.image.bytes.byteLength < MAX_HISTORY_BYTES;
  history.replaceState(fits ? { values, state } : null, "");
}

// Restores the controls, and returns the state that was saved with them, if any.
export function restoreState() {
  if (!history.state) return null;
  const { values, state } = history.state;
  getElement("refiner").replaceChildren(new Option(values.refiner));
  for (const control of getControls()) control[getStateProperty(control)] = values[control.id];
  return state;
}
