"""The Label Studio backend, with recorded requests and mock servers on loopback.

label_studio_requests.json holds what Label Studio 1.23.2 sent for scikit-image's coins.
"""

import base64
import copy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image
from skimage import data

from benchmarks.server import run_server, wait_until
from boxscout.errors import InvalidInputError, UnavailableError
from boxscout.pipeline.results import Proposals
from boxscout.server.rest.label_studio.client import LabelStudioClient
from boxscout.server.rest.label_studio.config import parse_label_config
from boxscout.server.rest.label_studio.regions import Region, RegionValue
from boxscout.settings import ServerSettings
from boxscout_core.boxes import box_iou
from tests.helpers import encode_image

REQUESTS = json.loads(Path(__file__).with_name("label_studio_requests.json").read_text())
IMAGE_PATH = REQUESTS["predict"]["tasks"][0]["data"]["image"]
COINS = encode_image(data.coins(), "PNG")


class MockHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers.get("Authorization"), body))
        reply = self.server.replies.get(self.path)
        is_redirect = isinstance(reply, str)
        self.send_response(307 if is_redirect else 200 if reply else 401)
        if is_redirect:
            self.send_header("Location", reply)
        self.end_headers()
        self.wfile.write(b"" if is_redirect else reply or b"")

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def run_mock():
    """By path, ``replies`` holds a body or a redirect's location. Other paths get status 401."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as mock:
        mock.requests, mock.replies = [], {IMAGE_PATH: COINS}
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        try:
            yield mock
        finally:
            mock.shutdown()


@pytest.fixture(scope="module")
def shared_studio():
    with run_mock() as mock:
        yield mock


@pytest.fixture
def studio(shared_studio):
    shared_studio.requests.clear()
    return shared_studio


@pytest.fixture
def other_host():
    with run_mock() as mock:
        yield mock
    assert mock.requests == []


@pytest.fixture(scope="module")
def backend_server(shared_studio):
    flags = (f"--label-studio-url={shared_studio.url}/", "--api-key=sesame", "--refiners=fast")
    with run_server(*flags) as server:
        yield server


@pytest.fixture(scope="module")
def backend(backend_server):
    url = f"{backend_server.url}/label-studio"
    with httpx.Client(base_url=url, auth=("anyone", "sesame"), timeout=60) as client:
        yield client


def fetch_image(url, location, token="secret", **settings):
    settings = ServerSettings(label_studio_url=url, **settings)
    client = LabelStudioClient(settings, token, lambda: False)
    try:
        return client.fetch_image(location, 7)
    finally:
        client.close()


def make_config(tool):
    return f'<View><Image name="image" value="$image"/>{tool}</View>'


def make_request(name, *locations, **fields):
    request = copy.deepcopy(REQUESTS[name]) | fields
    if locations:
        request["tasks"] = [request["tasks"][0] | {"data": {"image": x}} for x in locations]
    return request


def predict_results(backend, request):
    (prediction,) = backend.post("predict", json=request).raise_for_status().json()["results"]
    return prediction["result"]


def read_boxes(results):
    names = ("x", "y", "width", "height")
    boxes = np.array([[result["value"][name] for name in names] for result in results])
    boxes[:, 2:] += boxes[:, :2]
    return boxes * ([results[0]["original_width"], results[0]["original_height"]] * 2) / 100


def test_recorded_pre_annotation(backend, studio, other_host, proposer):
    assert backend.get("health").json()["status"] == "UP"
    setup = backend.post("setup", json=make_request("setup", hostname=other_host.url)).json()
    (prediction,) = backend.post("predict", json=REQUESTS["predict"]).json()["results"]
    assert prediction["model_version"] == setup["model_version"]
    assert studio.requests == [(IMAGE_PATH, f"Token {REQUESTS['setup']['access_token']}", b"")]
    results = prediction["result"]
    expected = proposer.propose(COINS, distinct=True)
    np.testing.assert_allclose(read_boxes(results), expected.boxes, atol=0.01)
    assert len({result["id"] for result in results}) == len(expected) > 10
    for result in results:
        assert result.items() >= {"from_name": "label", "to_name": "image"}.items()
        assert result["value"][result["type"]] == ["Coin"]
    assert backend.post("webhook", json={"action": "ANNOTATION_CREATED"}).is_success


def test_recorded_interactive_request(backend):
    request = make_request("interactive")
    (drawn,) = request["params"]["context"]["result"]
    results = predict_results(backend, request)
    assert results[0]["value"] == drawn["value"]
    assert len(results) > 2
    assert all(result["value"]["rectanglelabels"] == ["Coin"] for result in results)
    boxes = read_boxes(results)
    assert box_iou(boxes[:1], boxes[1:]).max() < 0.5

    comment = {"type": "textarea", "to_name": "image", "value": {"text": ["x"]}}
    request["tasks"][0]["drafts"] = [{"result": [results[1], comment]}]
    remaining_boxes = read_boxes(predict_results(backend, request))
    assert 1 < len(remaining_boxes) < len(boxes)
    assert box_iou(boxes[1:2], remaining_boxes).max() < 0.5


def test_deleting_the_last_example_clears_the_suggestions(backend):
    request = make_request("interactive", params={"context": {"result": []}})
    assert predict_results(backend, request) == []


def test_options_separate_tags_and_exif_orientation(backend, photo, proposer):
    exif = Image.Exif()
    exif[274] = 6
    image = encode_image(np.rot90(photo), "JPEG", exif=exif)
    config = make_config(
        '<Labels name="kind" toName="image"><Label value="Thing" alias="t"/></Labels>'
        '<Rectangle name="box" toName="image" boxscout_top_k="1"/>'
    )
    location = f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"
    box, label = predict_results(backend, make_request("predict", location, label_config=config))
    assert (box["type"], box["from_name"], box["original_width"]) == ("rectangle", "box", 300)
    assert (label["id"], label["from_name"], label["value"]["labels"]) == (box["id"], "kind", ["t"])
    expected = proposer.propose(image, distinct=True, top_k=1)
    np.testing.assert_allclose(read_boxes([box]), expected.boxes, atol=0.01)
    versions = [
        backend.post("setup", json={"schema": schema}).json()["model_version"]
        for schema in (config, config, config.replace('top_k="1"', 'top_k="2"'))
    ]
    assert versions[0] == versions[1] != versions[2]


def test_invalid_task_does_not_fail_its_batch(backend, backend_server, other_host):
    locations = (other_host.url + IMAGE_PATH, IMAGE_PATH, ["a", "b"])
    results = backend.post("predict", json=make_request("predict", *locations)).json()["results"]
    assert [bool(prediction) for prediction in results] == [False, True, False]
    wait_until(lambda: any("fetches only from" in x["message"] for x in backend_server.read_log()))
    # A single result makes Label Studio send the tasks one at a time.
    reply = backend.post("predict", json=make_request("predict", *[IMAGE_PATH] * 500))
    assert reply.json() == {"results": [[]]}


@pytest.mark.parametrize(
    ("request_fields", "expected_message"),
    [
        ({"tasks": 3}, "$.tasks"),
        ({"label_config": "<View>"}, "not valid XML"),
        ({"label_config": make_config("")}, "needs a RectangleLabels"),
        *(
            ({"label_config": make_config(f'<Rectangle toName="image" boxscout_{text}/>')}, message)
            for text, message in [
                ('tile="3"', "tile"),
                ('exif="false"', "cannot set"),
                ('refiner="none"', "refiners (fast)"),
            ]
        ),
    ],
)
def test_invalid_request_names_its_cause(backend, request_fields, expected_message):
    reply = backend.post("predict", json=make_request("predict", **request_fields))
    assert reply.status_code == 422
    assert expected_message in reply.json()["detail"]


def test_routes_need_the_flag_and_the_key(backend, studio, http):
    assert http.get("/label-studio/health").status_code == 404
    assert http.post("/label-studio/predict", json=REQUESTS["predict"]).status_code == 404
    for name in ("setup", "predict"):
        for auth in (None, ("sesame", "wrong")):
            assert backend.post(name, json=REQUESTS[name], auth=auth).status_code == 401
    assert studio.requests == []


@pytest.mark.parametrize(
    "template",
    [
        "http://{other}/a.png",
        "//{other}/a.png",
        "http://{studio}@{other}/a.png",
        "https://{studio}/prefix/a.png",
        "http://{studio}/prefix-2/a.png",
        "/prefix/../a.png",
        "/prefix/%2e%2e/a.png",
        "file:///no-such-directory/a.png",
    ],
)
def test_other_addresses_are_refused(studio, other_host, template):
    hosts = {"studio": studio.url[len("http://") :], "other": other_host.url[len("http://") :]}
    with pytest.raises(InvalidInputError, match="fetches only from"):
        fetch_image(f"{studio.url}/prefix", template.format(**hosts))
    assert studio.requests == []


def test_redirects_stay_at_the_address(studio, other_host):
    studio.replies |= {"/in": IMAGE_PATH, "/loop": "/loop", "/out": f"{other_host.url}/?key=abc"}
    assert fetch_image(studio.url, "/in") == COINS
    assert [token for _, token, _ in studio.requests] == ["Token secret"] * 2
    with pytest.raises(InvalidInputError, match="more than 3 times"):
        fetch_image(studio.url, "/loop")
    with pytest.raises(InvalidInputError, match="redirects to") as error:
        fetch_image(studio.url, "/out")
    assert "abc" not in str(error.value)


def test_personal_access_token_is_exchanged_only_at_the_address(studio, other_host, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", other_host.url)
    monkeypatch.setenv("NO_PROXY", "")
    studio.replies["/api/token/refresh/"] = b'{"access": "short"}'
    assert fetch_image(studio.url, studio.url + IMAGE_PATH, "a.b.c") == COINS
    refresh, download = studio.requests
    assert json.loads(refresh[2]) == {"refresh": "a.b.c"}
    assert download[1] == "Bearer short"
    studio.replies["/api/token/refresh/"] = other_host.url
    with pytest.raises(InvalidInputError, match="redirects to"):
        fetch_image(studio.url, IMAGE_PATH, "a.b.c")


def test_path_prefix_and_storage_uri(studio):
    studio.replies |= {"/prefix/a": b"a", "/prefix/tasks/7/resolve/?fileuri=czM6Ly9iL2M=": b"c"}
    images = [fetch_image(f"{studio.url}/prefix", x) for x in ("/a", "/prefix/a", "s3://b/c")]
    assert images == [b"a", b"a", b"c"]


def test_fetch_errors_name_their_cause(studio):
    with pytest.raises(InvalidInputError, match="status 401; set BOXSCOUT_LABEL_STUDIO_TOKEN"):
        fetch_image(studio.url, "/private")
    with pytest.raises(InvalidInputError, match="limit of 1,000 bytes"):
        fetch_image(studio.url, IMAGE_PATH, max_bytes=1000)
    # This mock accepts connections and never answers.
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as silent:
        url = f"http://127.0.0.1:{silent.server_port}"
        with pytest.raises(UnavailableError, match="Timeout"):
            fetch_image(url, IMAGE_PATH, upload_timeout=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"label_studio_url": "localhost:8080"},
        {"label_studio_url": "http://"},
        {"label_studio_url": "http://user:password@localhost"},
        {"label_studio_url": "http://localhost", "workers": 2},
    ],
)
def test_invalid_settings_are_refused(settings):
    with pytest.raises(InvalidInputError, match="label_studio_url"):
        ServerSettings.parse(settings)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (['"Car"'], {0: "Car", 1: "Car"}),
        (['"Vehicle" predicted_values="bus, car"'], {0: "Vehicle", 1: "Vehicle", 2: "Vehicle"}),
        (['"Car"', '"Bolt"'], {0: "Car", 1: "Bolt", 2: "Bolt"}),
        (['"Nut"', '"Car"', '"Bolt"'], {0: "Car", 1: None, 2: None}),
    ],
)
def test_label_assignment(labels, expected):
    tags = "".join(f"<Label value={attributes}/>" for attributes in labels)
    config = make_config(f'<RectangleLabels name="a" toName="image">{tags}</RectangleLabels>')
    result = Proposals(
        boxes=np.zeros((3, 4), np.float32),
        scores=np.ones(3, np.float32),
        width=9,
        height=9,
        labels=["car", "car", "bus"],
        confidences=np.array([0.9, 0.3, 0.9], np.float32),
        class_names=("car", "bus"),
    )
    assert parse_label_config(config).assign_labels(result) == expected


def test_rotated_region_is_rotated_clockwise_in_pixels():
    region = Region(RegionValue(x=50, y=10, width=10, height=40, rotation=90), [], {})
    assert region.compute_box((200, 100)) == pytest.approx([60, 10, 100, 30])
