"""Find the objects in some photographs that look most like a given picture.

python examples/crop_and_embed.py query.jpg photos/*.jpg
"""

import sys

import numpy as np
from PIL import Image

from boxscout import Proposer


def embed_crop(crop: Image.Image) -> np.ndarray:
    """Your own model, such as CLIP or DINOv2, goes here; this one takes a thumbnail's colours."""
    vector = np.asarray(crop.convert("RGB").resize((8, 8)), np.float32).ravel() - 127.5
    return vector / np.linalg.norm(vector)


query, *paths = sys.argv[1:]
query_vector, matches = embed_crop(Image.open(query)), []
for path, result in zip(paths, Proposer().propose_many(paths, top_k=20), strict=True):
    for box, crop in zip(result.boxes.round().tolist(), result.crops(path), strict=True):
        matches.append((float(query_vector @ embed_crop(Image.fromarray(crop))), path, box))

for similarity, path, box in sorted(matches, reverse=True)[:5]:
    print(f"{path}: {box}, similarity {similarity:.2f}")
