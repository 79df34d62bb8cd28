"""Teacher models, which predict boxes for unlabelled images. Their output is model-labelled."""

from importlib.resources import files

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize
from torchvision.ops import box_convert

from boxscout.datasets import UNNAMED, LabelledBox, stack_boxes
from boxscout.pipeline.proposer import Proposer
from boxscout_core import box_iou, nms
from boxscout_core.arrays import Pixels
from boxscout_core.boxes import clip_boxes, compute_box_sizes
from boxscout_models.networks.precision import use_mixed_precision
from boxscout_models.store import StoredModel

_MIN_SCORE, _NMS_IOU, _MAX_BOXES = 0.02, 0.7, 120
# SAM's time grows with the number of boxes, and it does not improve low-scoring ones.
_MIN_PROMPT_SCORE, _PROMPT_NMS_IOU, _MAX_PROMPTS = 0.1, 0.6, 10
_MIN_MASK_QUALITY, _MIN_MASK_BOX_IOU, _MIN_CONTOUR_FRACTION = 0.8, 0.7, 0.05
_MIN_OUTLINE_QUALITY, _BORDER = 0.88, 3


class RefinerTeacher:
    """A refiner's distinct boxes from its dense head."""

    _MIN_SCORE = 0.38

    def __init__(self, model: StoredModel, device: torch.device) -> None:
        # PyTorch may have a GPU that ONNX Runtime lacks.
        self._proposer = Proposer("cpu" if device.type == "cpu" else "auto", models=[model])
        self.name = model.name

    def __call__(self, pixels: Pixels) -> list[LabelledBox]:
        """The boxes, best first. A refiner's score is a cube root; a detector's is not."""
        result = self._proposer.propose(
            pixels, refiner=self.name, method="dense", distinct=True, min_score=self._MIN_SCORE
        )
        return [
            LabelledBox(tuple(box), UNNAMED, score=score**3)
            for box, score in zip(result.boxes.tolist(), result.scores.tolist(), strict=True)
        ]


class OwlVit:
    """An open-vocabulary detector. A box's score is its maximum over the vocabulary."""

    name = "google/owlvit-base-patch32"

    @torch.no_grad()
    def __init__(self, device: torch.device) -> None:
        from transformers import AutoTokenizer, OwlViTForObjectDetection
        from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

        self._model = OwlViTForObjectDetection.from_pretrained(self.name).eval().to(device)
        self._normalisation = OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
        lines = files(__package__).joinpath("vocabulary.txt").read_text("utf-8").splitlines()
        names = [line for line in lines if not line.startswith("#")]
        tokens = AutoTokenizer.from_pretrained(self.name)(names, padding=True, return_tensors="pt")
        clip = self._model.owlvit
        outputs = clip.text_model(**tokens.to(device))
        self._queries = normalize(clip.text_projection(outputs.pooler_output), dim=1)[None]

    @torch.no_grad()
    def __call__(self, pixels: Pixels, min_score: float = _MIN_SCORE) -> list[LabelledBox]:
        """Detect objects in ``pixels`` (height, width, 3), in descending order of score."""
        model, (height, width, _) = self._model, pixels.shape
        side = model.config.vision_config.image_size
        with use_mixed_precision(model.device):
            image = _preprocess_image(pixels, side, *self._normalisation).to(model.device)
            features = model.image_embedder(image)[0]
            logits = model.class_predictor(features.flatten(1, 2), self._queries)[0]
        cxcywh = model.box_predictor(features.flatten(1, 2).float(), features)[0]
        boxes = box_convert(cxcywh, "cxcywh", "xyxy").cpu().numpy() * (width, height, width, height)
        boxes = clip_boxes(boxes, width, height)
        scores = logits[0].amax(1).float().sigmoid().cpu().numpy() * (
            compute_box_sizes(boxes).min(1) > 0
        )
        return [
            LabelledBox(tuple(boxes[index].tolist()), UNNAMED, score=float(scores[index]))
            for index in nms(boxes, scores, _NMS_IOU, limit=_MAX_BOXES)
            if scores[index] > min_score
        ]


class Sam:
    """Segments the object in a box. Half of the default input size is several times faster."""

    name = "facebook/sam2.1-hiera-tiny"
    _SIDE = 512

    def __init__(self, device: torch.device) -> None:
        from transformers import Sam2Config, Sam2Model
        from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

        config = Sam2Config.from_pretrained(self.name)
        config.prompt_encoder_config.image_size = self._SIDE
        sizes = [[self._SIDE // stride] * 2 for stride in (4, 8, 16)]
        config.vision_config.backbone_feature_sizes = sizes
        self._model = Sam2Model.from_pretrained(self.name, config=config).eval().to(device)
        self._normalisation = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    @torch.no_grad()
    def __call__(self, pixels: Pixels, objects: list[LabelledBox]) -> list[LabelledBox]:
        """Return ``objects``, with refined boxes and outlines for the highest-scoring ones."""
        boxes, scores = stack_boxes(objects), np.array([obj.score for obj in objects], np.float32)
        indexes = nms(boxes, scores, _PROMPT_NMS_IOU, limit=_MAX_PROMPTS)
        indexes = indexes[scores[indexes] >= _MIN_PROMPT_SCORE]
        if not len(indexes):
            return objects
        device, size = self._model.device, pixels.shape[1::-1]
        prompts = torch.tensor(boxes[indexes] * self._SIDE / (size * 2)).float()[None]
        with use_mixed_precision(device):
            outputs = self._model(
                pixel_values=_preprocess_image(pixels, self._SIDE, *self._normalisation).to(device),
                input_boxes=prompts.to(device),
                multimask_output=False,
            )
        objects, qualities = objects.copy(), outputs.iou_scores.flatten().tolist()
        masks = outputs.pred_masks[0, :, 0].float().cpu()
        for index, logits, quality in zip(indexes, masks, qualities, strict=True):
            objects[index] = refine_with_mask(objects[index], logits, quality, size)
        return objects


def refine_with_mask(
    obj: LabelledBox, logits: Tensor, quality: float, size: tuple[int, ...]
) -> LabelledBox:
    """Use the mask's box if ``quality`` and IoU suffice; add an outline if it is off the border."""
    mask = interpolate(logits[None, None], size[::-1], mode="bilinear")[0, 0] > 0
    contours, _ = cv2.findContours(mask.byte().numpy(), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    areas = [cv2.contourArea(contour) for contour in contours]
    if quality < _MIN_MASK_QUALITY or not any(areas):
        return obj
    min_area = _MIN_CONTOUR_FRACTION * max(areas)
    kept = [contour for contour, area in zip(contours, areas, strict=True) if area > min_area]
    x, y, width, height = cv2.boundingRect(np.vstack(kept))
    box = (x, y, x + width, y + height)
    if box_iou([box], [obj.box])[0, 0] < _MIN_MASK_BOX_IOU:
        return obj
    is_interior = min(x, y, size[0] - box[2], size[1] - box[3]) >= _BORDER
    if not is_interior or quality < _MIN_OUTLINE_QUALITY:
        return obj._replace(box=box)
    outline = [(cv2.approxPolyDP(contour, 0.7, True) + 0.5).ravel().tolist() for contour in kept]
    return obj._replace(box=box, outline=outline)


def _preprocess_image(
    pixels: Pixels, side: int, mean: list[float], deviation: list[float]
) -> Tensor:
    image = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    image = interpolate(image, (side, side), mode="bilinear", antialias=True)
    return (image - torch.tensor(mean)[:, None, None]) / torch.tensor(deviation)[:, None, None]
