// Renders a result: the viewer, the count, the timings, the downloads and the command.

import { buildCurlCommand } from "./api.js";
import { createElement, getElement } from "./elements.js";
import { returnsAllObjects } from "./results.js";
import { renderViewer } from "./viewer.js";

// `result` is null, or from `fetchResult` with its `preview`. At most `maxCount` boxes are shown.
export function renderResult(result, maxCount) {
  getElement("details").hidden = !result;
  getElement("count-field").hidden = !result?.reply.proposals.length;
  getElement("copy-status").textContent = "";
  if (!result) return renderViewer({});

  const { preview, reply, options, comparisons } = result;
  const { choices } = preview;
  const proposals = reply.proposals.slice(0, maxCount);
  Object.assign(getElement("count"), { max: reply.proposals.length, value: proposals.length });
  getElement("count-text").textContent = `${proposals.length} of ${reply.proposals.length}`;
  getElement("draw").hidden = getElement("example-hint").hidden = !choices.refiners[options.refiner].has_embeddings;

  const base = { ...preview, width: reply.width, height: reply.height };
  const hideUncertainLabel = (proposal) => (proposal.confidence < choices.min_label_confidence ? { ...proposal, label: null } : proposal);
  const views = { after: { ...base, proposals: proposals.map(hideUncertainLabel), exampleBoxes: JSON.parse(options.example_boxes ?? "[]") } };
  for (const [id, view] of Object.entries(comparisons)) {
    views[id] = view && { ...base, ...view, proposals: view.proposals?.slice(0, proposals.length) };
  }
  renderViewer(views, Boolean(options.labels));

  const isWhole = returnsAllObjects(options) && proposals.length === reply.proposals.length;
  renderDetails(result, proposals, isWhole ? {} : { top_k: proposals.length || maxCount });
}

function renderDetails({ preview: { image }, reply, options, times, usedKey }, proposals, limit) {
  const total = times.reduce((sum, [, time]) => sum + time, 0);
  getElement("times").replaceChildren(...[...times, ["total", total]].map(createTimeEntry));
  getElement("curl").textContent = buildCurlCommand(image.name, { ...options, ...limit }, usedKey);
  const json = JSON.stringify({ ...reply, proposals, options: { ...reply.options, ...limit } });
  setDownload(getElement("download"), `${image.name}.boxes.json`, json);
  getElement("pasted").hidden = !image.isPasted;
  if (image.isPasted) setDownload(getElement("save"), image.name, image.bytes);
}

function createTimeEntry([stage, time]) {
  return createElement("div", createElement("dt", stage), createElement("dd", `${time.toFixed(1)} ms`));
}

function setDownload(link, name, content) {
  URL.revokeObjectURL(link.href);
  // With a neutral type, a browser neither renames the file nor opens it as a page.
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = name;
}

export async function copyCommand() {
  const command = getElement("curl");
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(command.textContent);
  } catch {
    // The clipboard API is absent on plain HTTP to another host, and its permission can be denied.
    getSelection().selectAllChildren(command);
    isCopied = document.execCommand("copy");
  }
  getElement("copy-status").textContent = isCopied ? "Copied" : "Selected; copy it";
}
