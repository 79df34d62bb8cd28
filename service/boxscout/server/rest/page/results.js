// Fetches an image's preview and its result from the service.

import { callService, parseStageTimes } from "./api.js";

// The default working size of Edge Boxes.
const EDGE_MAP_SIDE = 512;
const RANKED_TOP_K = { untiled: 100, tiled: 1000 };
// A lower score would be displayed as 0.00.
const MIN_SCORE = 0.005;
const MAX_FULL_SIZE_PIXELS = 64e6;

export const returnsAllObjects = (options) => Boolean(options.distinct || options.example_boxes);

// `request` has the image, the API key and an AbortSignal.
function postImage({ image, key, signal }, path, query = {}) {
  const init = { method: "POST", body: new Blob([image.bytes]), signal };
  return callService(`${path}?${new URLSearchParams(query)}`, key, init);
}

const fetchBitmap = async (...parameters) => createImageBitmap(await (await postImage(...parameters)).blob());

// The image's size, its bitmaps, and the options that the service accepts for it.
export async function fetchPreview(request) {
  const choices = await (await postImage(request, "page/choices")).json();
  // Browsers cannot decode every format, and differ in how they apply EXIF orientation.
  const bitmap = await fetchBitmap(request, "preview");
  const fullBitmap = bitmap.width < choices.width && (await decodeJpeg(request.image, choices));
  return { image: request.image, choices, bitmap, fullBitmap };
}

// The preview is downscaled, so zooming uses the file itself in the format that all decoders agree on.
async function decodeJpeg({ bytes }, { width, height }) {
  const isJpeg = new DataView(bytes).getUint16(0) === 0xffd8;
  if (!isJpeg || width * height > MAX_FULL_SIZE_PIXELS) return null;
  const bitmap = await createImageBitmap(new Blob([bytes])).catch(() => null);
  return bitmap?.width === width && bitmap.height === height ? bitmap : null;
}

export async function fetchResult(request, formOptions, { rankedCount, hasBefore, hasEdgeMap }) {
  const options = { ...formOptions };
  const limit = {};
  if (!returnsAllObjects(options)) {
    if (options.refiner !== "none") options.min_score = MIN_SCORE;
    // Fewer boxes are a prefix of more, so the slider needs no request of its own.
    limit.top_k = Math.max(rankedCount, Number(options.tile) ? RANKED_TOP_K.tiled : RANKED_TOP_K.untiled);
  }
  // Sent before the other requests, so that they do not affect its timings.
  const response = await postImage(request, "proposals", { ...options, ...limit });
  const reply = await response.json();

  const top_k = Math.max(1, reply.proposals.length);
  // The refiner chooses automatic tiles, so the unrefined view has only tiles of a given side.
  const unrefinedOptions = { method: options.method, refiner: "none", tile: Number(reply.options.tile) || 0, top_k };
  const makeErrorView = (error) => ({ error: error.message });
  const [before, edgeMap] = await Promise.all([
    hasBefore && postImage(request, "proposals", unrefinedOptions).then((other) => other.json()).catch(makeErrorView),
    hasEdgeMap &&
      fetchBitmap(request, "edges", { max_side: EDGE_MAP_SIDE }).then((bitmap) => ({ bitmap, fullBitmap: null }), makeErrorView),
  ]);
  const comparisons = { before, "edge-map": edgeMap };
  return { options, reply, comparisons, times: parseStageTimes(response), usedKey: Boolean(request.key) };
}
