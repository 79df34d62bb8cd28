"""The pages at / and /docs, in headless Chromium. test_page_firefox.py has Firefox."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from skimage import data

from tests.helpers import encode_image
from tests.service.server.page_actions import (
    download_file,
    drag_mouse,
    expect_status,
    map_to_page,
    mock_small_objects,
    open_image,
    read_calls,
    read_canvas,
    read_example_boxes,
    run_command,
    wait_for_result,
)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
expect.set_options(timeout=15_000)

NO_CLASS = "\N{EN DASH}"
DISPATCH_FILE_EVENT = """([type, bytes]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([new Uint8Array(bytes)], `${type}.jpg`));
    document.dispatchEvent(type === "drop"
        ? new DragEvent(type, { dataTransfer: transfer })
        : new ClipboardEvent(type, { clipboardData: transfer }));
}"""


@pytest.fixture(scope="module")
def browser():
    # A name other than localhost is an insecure context, which has no clipboard API.
    arguments = ["--disable-quic", "--host-resolver-rules=MAP boxscout.test 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        errors, page = [], context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def test_keyboard_input_on_a_phone(page, server, photo_jpeg, tmp_path):
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(server.url)
    (image := tmp_path / "<b>it's $(x).jpg").write_bytes(photo_jpeg)
    page.set_input_files("#file", image)
    expect_status(page, f"{image.name}: 300")
    expect(page.locator("#times")).to_contain_text("refiner")
    for selector in ("#count", "#after canvas"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)

    ten_boxes = read_canvas(page, "after")
    page.press("#count", "ArrowLeft")
    page.press("#compare", "Space")
    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    expect(page.locator("#edge-map")).to_be_visible()
    expect(page.locator("#before canvas")).to_be_visible()
    assert (
        len({ten_boxes, *(read_canvas(page, view) for view in ("after", "before", "edge-map"))})
        == 4
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.locator("#copy").press("Enter")
    expect(page.locator("#copy-status")).to_have_text("Copied")
    expect(page.locator("#copy-status")).to_be_in_viewport()
    assert (
        len(run_command(page.evaluate("navigator.clipboard.readText()"), tmp_path)["proposals"])
        == 9
    )
    assert all(url.startswith(server.url) for url in request_urls)


def test_a_pasted_image_with_options_and_downloads(page, server, photo_jpeg, tmp_path):
    page.goto(server.url)
    page.select_option("#tile", "256")
    page.check("#labels")
    page.check("#distinct")
    page.evaluate(DISPATCH_FILE_EVENT, ["paste", list(photo_jpeg)])
    expect_status(page, "paste.jpg: 300")
    download_file(page, "#save", tmp_path)
    reply = run_command(page.inner_text("#curl"), tmp_path)
    assert reply["options"].items() >= {"tile": 256, "labels": True, "distinct": True}.items()
    assert json.loads(download_file(page, "#download", tmp_path).read_text()) == reply

    rows = page.locator("#rows tbody tr")
    expect(page.locator("#rows tbody td:nth-child(4)")).to_contain_text(
        [row["label"] if row["confidence"] >= 0.5 else NO_CLASS for row in reply["proposals"]]
    )
    page.uncheck("#distinct")
    expect(page.locator("#curl")).not_to_contain_text("distinct")
    expect(rows).to_have_count(10)
    all_boxes = read_canvas(page, "after")
    rows.first.hover()
    assert read_canvas(page, "after") != all_boxes


def test_canvas_shows_the_image_that_the_service_decoded(page, server, photo):
    exif = Image.Exif()
    exif[274] = 6
    page.route(
        "**/proposals?*", lambda route: route.continue_(url=f"{route.request.url}&min_size=999")
    )
    page.goto(server.url)
    rotated = encode_image(np.rot90(photo), "WEBP", exif=exif)
    for name, content in (("a.tif", encode_image(photo, "TIFF")), ("b.webp", rotated)):
        page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": content})
        expect_status(page, f"{name}: 300 × 200 pixels. No boxes were found.")  # noqa: RUF001
        drawn = Image.open(
            io.BytesIO(base64.b64decode(read_canvas(page, "after").partition(",")[2]))
        )
        assert np.abs(np.asarray(drawn.convert("RGB").resize((300, 200)), int) - photo).mean() < 8


def test_recovery_from_errors_and_navigation(page, server, photo_jpeg, tmp_path):
    page.goto(server.url)
    (image := tmp_path / "a.jpg").write_bytes(b"%PDF")
    page.set_input_files("#file", image)
    expect_status(page, "this is a PDF")
    expect(page.locator("#after")).to_be_hidden()
    image.write_bytes(photo_jpeg)
    page.set_input_files("#file", image)
    expect_status(page, "a.jpg: 300")

    held_routes = []
    page.route("**/proposals?*", lambda route: held_routes.append(route), times=1)
    page.select_option("#method", "dense")
    expect(page.locator("#after canvas")).to_have_css("opacity", "0.35")
    expect(page.locator("#copy")).to_be_disabled()
    page.click("#copy", force=True)
    expect_status(page, "Working")
    assert page.evaluate("document.querySelector('#download').closest('[inert]') !== null")
    while not held_routes:
        page.wait_for_timeout(10)
    held_routes[0].abort()
    expect_status(page, "does not answer")
    page.route("**/edges?*", lambda route: route.fulfill(status=503, json={"detail": "too busy"}))
    page.check("#edges")
    expect(page.locator("#edge-map")).to_contain_text("too busy")
    expect(page.locator("#after canvas")).to_be_visible()

    page.press("#count", "ArrowRight")
    command, boxes = page.inner_text("#curl"), read_canvas(page, "after")
    page.goto(f"{server.url}/healthz")
    page.go_back()
    expect(page.locator("#curl")).to_have_text(command)
    assert read_canvas(page, "after") == boxes


@pytest.mark.parametrize("object_count", [2, 2140])
def test_distinct_result_is_complete(page, server, photo_jpeg, tmp_path, object_count):
    mock_small_objects(page, object_count)
    open_image(page, server.url, photo_jpeg)
    page.fill("#count", "37")
    page.check("#compare")
    page.check("#distinct")
    expect(page.locator("#count-text")).to_have_text(f"{object_count} of {object_count}")
    expect(page.locator("#count")).to_have_attribute("max", str(object_count))
    expect(page.locator("#curl")).not_to_contain_text("top_k")
    assert len(read_calls(page, "before", "strokeRect")) == object_count
    reply = json.loads(download_file(page, "#download", tmp_path).read_text())
    assert len(reply["proposals"]) == object_count

    page.select_option("#refiner", "none")
    expect(page.locator("#count-text")).to_have_text("37 of 100")
    page.select_option("#refiner", "fast")
    expect(page.locator("#count-text")).to_have_text(f"{object_count} of {object_count}")


def test_count_is_preserved_when_the_default_limit_decreases(page, server, photo_jpeg):
    mock_small_objects(page, 0)
    open_image(page, server.url, photo_jpeg)
    page.select_option("#tile", "256")
    expect(page.locator("#count-text")).to_have_text("10 of 1000")
    page.fill("#count", "300")
    page.select_option("#tile", "0")
    expect(page.locator("#count-text")).to_have_text("300 of 300")


def test_small_boxes_get_tags_on_hover_or_zoom(page, server, photo_jpeg):
    mock_small_objects(page, 0)
    open_image(page, server.url, photo_jpeg)
    assert read_calls(page, "after", "fillText") == []
    page.mouse.move(*map_to_page(page, 12 / 300, 2 / 200))
    assert read_calls(page, "after", "fillText") == ["3"]
    page.mouse.move(0, 0)
    fitted = read_canvas(page, "after")

    page.mouse.move(*map_to_page(page, 0.002, 0.002))
    page.mouse.wheel(0, -600)
    expect(page.locator("#after canvas")).to_have_attribute("data-drag", "pan")
    page.mouse.move(0, 0)
    assert read_calls(page, "after", "fillText")[:3] == ["1", "2", "3"]
    drag_mouse(page, (0.9, 0.9), (0.1, 0.9))
    tags = read_calls(page, "after", "fillText")
    assert "7" in tags
    assert "1" not in tags
    page.click("#zoom-reset")
    assert read_canvas(page, "after") == fitted


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (360, 640), (740, 360)])
def test_image_is_visible_while_a_row_is_highlighted(page, server, photo_jpeg, width, height):
    mock_small_objects(page, 0)
    page.set_viewport_size({"width": width, "height": height})
    open_image(page, server.url, photo_jpeg)
    page.fill("#count", "100")
    rows = page.locator("#rows tbody tr")
    rows.nth(50).hover()
    assert read_calls(page, "after", "fillText") == ["51"]
    expect(page.locator("#after canvas")).to_be_in_viewport(ratio=0.99)

    page.mouse.move(0, 0)
    page.focus("#method")
    for key in ("Shift+Tab", "End", "ArrowUp"):
        page.keyboard.press(key)
    expect(rows.nth(98)).to_be_focused()
    assert read_calls(page, "after", "fillText") == ["99"]
    expect(rows.nth(98)).to_be_in_viewport(ratio=0.9)
    expect(page.locator("#after canvas")).to_be_in_viewport(ratio=0.99)


def test_refused_choices_are_disabled(page, limited_server):
    page.route("**/proposals?*", lambda route: route.fulfill(status=503, json={"detail": "mock"}))
    page.goto(limited_server.url)
    page.select_option("#tile", "256")
    large_image = encode_image(np.zeros((3000, 3000), np.uint8), "PNG")
    page.set_input_files("#file", {"name": "large", "mimeType": "", "buffer": large_image})
    expect_status(page, "mock")
    expect(page.locator("#tile option:disabled")).to_have_text(["256 pixels"])
    expect(page.locator("#tile")).to_have_value("512")
    expect(page.locator("#tile-note")).to_contain_text("256 pixels")

    page.select_option("#refiner", "none")
    expect(page.locator("#method option[value=dense]")).to_be_disabled()
    page.select_option("#refiner", "fast")
    page.select_option("#method", "dense")
    expect(page.locator("#refiner option[value=none]")).to_be_disabled()


def test_no_score_is_displayed_as_zero(page, server, photo_jpeg):
    open_image(page, server.url, photo_jpeg)
    page.select_option("#method", "selective-search")
    for refiner in ("fast", "none"):
        page.select_option("#refiner", refiner)
        wait_for_result(page)
        page.press("#count", "End")
        scores = page.locator("#rows tbody td:nth-child(2)").all_inner_texts()
        assert len(scores) > 10
        assert min(map(float, scores)) > 0


def test_copy_without_the_clipboard_api(page, server, photo_jpeg):
    open_image(page, f"http://boxscout.test:{server.http_port}", photo_jpeg)
    assert page.evaluate("navigator.clipboard") is None
    command = page.inner_text("#curl")
    page.click("#copy")
    expect(page.locator("#copy-status")).to_have_text("Copied")
    page.goto(server.url)
    assert page.evaluate("navigator.clipboard.readText()") == command


def test_zoom_shows_a_large_jpeg_at_full_resolution(page, server):
    mock_small_objects(page, 0)
    stripes = np.tile(np.array([0, 255], np.uint8), (200, 1600))
    open_image(page, server.url, encode_image(stripes, "JPEG", quality=95))
    for _ in range(9):
        page.press("#after canvas", "+")
    drawn = Image.open(io.BytesIO(base64.b64decode(read_canvas(page, "after").partition(",")[2])))
    # The preview has half the resolution, where these stripes are a uniform grey.
    assert np.asarray(drawn.convert("L")).std(axis=1).min() > 50


def test_drawn_or_clicked_box_finds_all_like_it(page, server, tmp_path):
    (tmp_path / "image").write_bytes(coins := encode_image(data.coins(), "PNG"))
    open_image(page, server.url, coins)
    drag_mouse(page, (0.95, 0.24), (0.79, 0.05))
    expect_status(page, "including your example.")
    reply = run_command(page.inner_text("#curl"), tmp_path)
    count = len(reply["proposals"])
    assert count > 1
    expect_status(page, f"{count} objects")
    expect(page.locator("#rows tbody tr")).to_have_count(count)
    assert json.loads(download_file(page, "#download", tmp_path).read_text()) == reply
    assert read_example_boxes(page) == [pytest.approx([303, 15, 365, 73], abs=2)]

    x1, y1, x2, y2 = box = reply["proposals"][-1]["box"]
    page.locator("#after canvas").scroll_into_view_if_needed()
    page.mouse.click(*map_to_page(page, (x1 + x2) / 2 / 384, (y1 + y2) / 2 / 303))
    wait_for_result(page)
    assert read_example_boxes(page) == [pytest.approx(box, abs=0.11)]
    page.locator("#rows tbody tr").last.press("Shift+Enter")
    expect_status(page, "including your examples.")
    page.click("#clear-examples")
    expect(page.locator("#rows tbody tr")).to_have_count(10)
    assert read_example_boxes(page) == []


def test_examples_are_not_offered_without_an_embedding_head(page, server, photo_jpeg):
    open_image(page, server.url, photo_jpeg)
    page.select_option("#refiner", "none")
    wait_for_result(page)
    expect(page.locator("#example-hint")).to_be_hidden()
    page.mouse.click(*map_to_page(page, 0.5, 0.5))
    drag_mouse(page, (0.2, 0.2), (0.8, 0.8))
    wait_for_result(page)
    assert read_example_boxes(page) == []


def test_api_key_prompt(page, authenticated_server, photo_jpeg):
    page.goto(authenticated_server.url)
    page.evaluate(DISPATCH_FILE_EVENT, ["drop", list(photo_jpeg)])
    expect_status(page, "needs its API key")
    for key, expected_status in (("wrong", "key is wrong"), ("sesame", "drop.jpg: 300")):
        page.fill("#key", key)
        page.keyboard.press("Enter")
        expect_status(page, expected_status)
    expect(page.locator("#refiner option")).to_have_text(["fast", "none"])
    expect(page.locator("#curl")).to_contain_text("$BOXSCOUT_API_KEY")
    assert "sesame" not in page.inner_text("#curl")


def test_api_page_works_offline_and_accepts_the_key(page, authenticated_server):
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(f"{authenticated_server.url}/docs")
    page.get_by_role("button", name="Authorize").click()
    page.locator(".modal-ux input").first.fill("sesame")
    page.locator(".modal-ux button.authorize").first.click()
    page.locator(".modal-ux .btn-done").first.click()
    page.get_by_text("/info", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/info") as response_info:
        page.get_by_role("button", name="Execute").click()
    assert response_info.value.status == 200
    assert all(url.startswith(authenticated_server.url) for url in request_urls)
