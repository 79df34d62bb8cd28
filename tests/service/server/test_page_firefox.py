"""The page at /, in headless Firefox, from an origin that has no clipboard API."""

import json
import subprocess

import pytest

from benchmarks.server import wait_until
from tests.service.server.firefox import FIREFOX, run_firefox

pytestmark = pytest.mark.skipif(not FIREFOX, reason="needs Firefox on PATH")

HOST = "boxscout.test"
# WebDriver's key codes.
CONTROL, ARROW_DOWN = "\ue009", "\ue015"


@pytest.fixture(scope="module")
def profile_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("firefox")


@pytest.fixture(scope="module")
def browser_tab(profile_directory):
    with run_firefox(profile_directory, HOST) as tab:
        yield tab


@pytest.fixture
def tab(browser_tab, server, photo_jpeg, tmp_path, request):
    # A new URL, since the page would restore its state on a reload.
    browser_tab.open_url(f"http://{HOST}:{server.http_port}/?{request.node.name}")
    (image := tmp_path / "cup.jpg").write_bytes(photo_jpeg)
    browser_tab.select_file("#file", image)
    browser_tab.wait_for_text("#status", "cup.jpg: 300")
    return browser_tab


def read_canvas(tab, view="after"):
    return tab.read_property(f"#{view} canvas", "toDataURL()")


def test_copied_command_and_download_agree(tab, profile_directory, tmp_path):
    tab.click_element("#distinct")
    tab.wait_for_text("#curl", "distinct")
    assert tab.evaluate_script("navigator.clipboard")["type"] == "undefined"
    tab.click_element("#copy")
    tab.wait_for_text("#copy-status", "Copied")
    tab.evaluate_script("document.body.appendChild(document.createElement('textarea')).focus()")
    tab.press_keys(CONTROL, "v")
    command = tab.read_property("textarea", "value").replace(HOST, "127.0.0.1")
    expected = json.loads(subprocess.check_output(command, shell=True, cwd=tmp_path))

    tab.click_element("#download")
    download = profile_directory / "cup.jpg.boxes.json"
    assert json.loads(wait_until(lambda: download.exists() and download.read_text())) == expected
    assert tab.read_property("#rows tbody", "rows.length") == len(expected["proposals"]) > 0


def test_zoom_pan_rows_and_history(tab, server):
    tab.click_element("#edges")
    wait_until(lambda: not tab.read_property("#edge-map", "hidden"))
    assert tab.read_property("#after canvas", "clientWidth / 3") == pytest.approx(
        tab.read_property("#after canvas", "clientHeight / 2"), abs=1
    )
    drawings = [read_canvas(tab), read_canvas(tab, "edge-map")]
    tab.click_element("#zoom-in")
    drawings += [read_canvas(tab), read_canvas(tab, "edge-map")]
    tab.drag_mouse("#after canvas", (0, 0), (40, 20))
    drawings.append(read_canvas(tab))
    tab.click_element("#rows tbody tr")
    tab.press_keys(ARROW_DOWN)
    assert tab.evaluate_script("document.activeElement.sectionRowIndex")["value"] == 1
    drawings.append(read_canvas(tab))
    assert len(set(drawings)) == len(drawings)

    command = tab.read_property("#curl")
    tab.open_url(f"{server.url}/healthz")
    tab.send_command("browsingContext.traverseHistory", context=tab.context, delta=-1)
    tab.wait_for_text("#curl", command)
