"""Stage 2: decode an image once, and give the pixels of each of its views."""

from functools import partial

from PIL import Image

from boxscout.pipeline.auto_tiles import DETAIL_SCALE, has_detail_for_tiles
from boxscout.pipeline.images import Channels, ImageSource, Limits, OpenImage, crop_and_resize
from boxscout.pipeline.images.sources import is_array, read_encoded
from boxscout.pipeline.plan import ViewPlan
from boxscout.pipeline.timing import track_stage
from boxscout.pipeline.views import View, plan_auto_tiles, plan_views
from boxscout_core.arrays import MAX_SIDE, Pixels

# Below this scale of the finest automatic tiles, a reduced copy replaces the full image in memory.
_MAX_REDUCED_SCALE = 0.7


class DecodedImage:
    """An image at its working size or, if it has tiles, at the resolution that they need."""

    def __init__(
        self, source: ImageSource, channels: Channels, limits: Limits, plan: ViewPlan
    ) -> None:
        with track_stage("decode"):
            if plan.tile == "auto" and not is_array(source):
                source = read_encoded(source, limits)  # It may be decoded twice.
            open_image = partial(
                OpenImage, source, exif=plan.exif, channels=channels, limits=limits
            )
            image = open_image()
            self.size = image.width, image.height
            # The header is enough to refuse too many tiles.
            self.views = plan_views(self.size, plan, limits.max_tiles)
            self.has_auto_tiles = False
            whole, *tiles = self.views
            if not tiles and (tiles := plan_auto_tiles(whole, plan, limits.max_tiles)):
                pixels = open_image().decode_working(round(DETAIL_SCALE * max(whole.size))).pixels
                if has_detail_for_tiles(pixels, [whole, *tiles]):
                    self.views, self.has_auto_tiles = [whole, *tiles], True
            self.is_tiled = len(self.views) > 1
            finest = self.views[-1]
            scale = finest.size[0] / (finest.box[2] - finest.box[0])
            if self.has_auto_tiles and scale < _MAX_REDUCED_SCALE:
                reduced = image.decode_working(round(scale * max(self.size)))
                self._image = Image.fromarray(reduced.pixels)
            elif self.is_tiled:
                self._image = image.decode_full()
            else:
                self._pixels = image.decode_working(
                    plan.max_side or MAX_SIDE, plan.uses_refiner
                ).pixels
                # A JPEG that is decoded at a reduced size may differ from the planned size.
                height, width, _ = self._pixels.shape
                self.views = [self.views[0]._replace(size=(width, height))]

    def extract_pixels(self, view: View) -> Pixels:
        """The view's RGB pixels, of shape (height, width, 3)."""
        if not self.is_tiled:
            return self._pixels
        with track_stage("decode"):
            x1, y1, x2, y2 = (
                round(coordinate * decoded_length / length)
                for coordinate, decoded_length, length in zip(
                    view.box, self._image.size * 2, self.size * 2, strict=True
                )
            )
            return crop_and_resize(self._image, (x1, y1, x2, y2), view.size)
