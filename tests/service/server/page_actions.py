"""What the Chromium tests do on the page, and read from it."""

import json
import shlex
import subprocess
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect


def read_canvas(page, view):
    return page.eval_on_selector(f"#{view} canvas", "canvas => canvas.toDataURL()")


def expect_status(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def download_file(page, link, directory):
    with page.expect_download() as download:
        page.click(link)
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path


def run_command(command, directory):
    return json.loads(subprocess.check_output(command, shell=True, cwd=directory))


def open_image(page, url, content):
    page.goto(url)
    page.set_input_files("#file", {"name": "image", "mimeType": "", "buffer": content})
    expect_status(page, "pixels")


def wait_for_result(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def map_to_page(page, x, y):
    """The page position of a fraction of the main canvas."""
    rect = page.locator("#after canvas").bounding_box()
    return rect["x"] + x * rect["width"], rect["y"] + y * rect["height"]


def drag_mouse(page, start, end):
    page.mouse.move(*map_to_page(page, *start))
    page.mouse.down()
    page.mouse.move(*map_to_page(page, *end), steps=3)
    page.mouse.up()


def mock_small_objects(page, object_count):
    """Answer /proposals with a grid of boxes of 4 pixels, and record what the canvases draw."""

    def answer_request(route):
        options = dict(parse_qsl(urlsplit(route.request.url).query))
        is_distinct = "distinct" in options
        count = min(object_count if is_distinct else 5000, int(options.get("top_k", 5000)))
        corners = [(5 * (index % 60), 5 * (index // 60 % 40)) for index in range(count)]
        rows = [{"box": [x, y, x + 4, y + 4], "score": 0.9, "iou": 0.9} for x, y in corners]
        route.fulfill(json={"width": 300, "height": 200, "proposals": rows, "options": {}})

    page.route("**/proposals?*", answer_request)
    page.add_init_script("""
        for (const name of ["drawImage", "strokeRect", "fillText"]) {
            const original = CanvasRenderingContext2D.prototype[name];
            CanvasRenderingContext2D.prototype[name] = function (...values) {
                if (name === "drawImage") this.canvas.calls = { strokeRect: [], fillText: [] };
                else this.canvas.calls[name].push(values[0]);
                original.apply(this, values);
            };
        }""")


def read_example_boxes(page):
    url = shlex.split(page.inner_text("#curl"))[-1]
    return json.loads(dict(parse_qsl(urlsplit(url).query)).get("example_boxes", "[]"))


def read_calls(page, view, name):
    return page.eval_on_selector(f"#{view} canvas", f"canvas => canvas.calls.{name}")
