"""Drive the system's Firefox over WebDriver BiDi, since Playwright needs its own patched build."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from benchmarks.server import wait_until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


class Tab:
    """The browser's only tab."""

    def __init__(self, connection):
        self._connection, self._ids = connection, count()
        self.send_command("session.new", capabilities={})
        self.context = self.send_command("browsingContext.getTree")["contexts"][0]["context"]
        self.send_command("browsingContext.activate", context=self.context)

    def send_command(self, method, **parameters):
        command = {"id": next(self._ids), "method": method, "params": parameters}
        self._connection.send(json.dumps(command))
        reply = json.loads(self._connection.recv(timeout=60))
        assert reply["type"] == "success", reply
        return reply["result"]

    def open_url(self, url):
        self.send_command(
            "browsingContext.navigate", context=self.context, url=url, wait="complete"
        )

    def evaluate_script(self, expression):
        """The BiDi remote value of ``expression``."""
        target = {"context": self.context}
        result = self.send_command(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert result["type"] == "success", result
        return result["result"]

    def find_element(self, selector):
        node = self.evaluate_script(f"document.querySelector({json.dumps(selector)})")
        return {"sharedId": node["sharedId"]}

    def read_property(self, selector, name="textContent"):
        expression = f"document.querySelector({json.dumps(selector)})?.{name}"
        return self.evaluate_script(expression).get("value")

    def wait_for_text(self, selector, text):
        wait_until(lambda: text in (self.read_property(selector) or ""), timeout=30)

    def select_file(self, selector, path):
        element = self.find_element(selector)
        self.send_command(
            "input.setFiles", context=self.context, element=element, files=[str(path)]
        )

    def drag_mouse(self, selector, start=(0, 0), end=(0, 0)):
        """Offsets are in CSS pixels from the element's centre. Equal offsets make a click."""
        self.read_property(selector, "scrollIntoView({ block: 'nearest' })")
        origin = {"type": "element", "element": self.find_element(selector)}
        actions = []
        for (x, y), button_action in ((start, "pointerDown"), (end, "pointerUp")):
            actions.append({"type": "pointerMove", "origin": origin, "x": x, "y": y})
            actions.append({"type": button_action, "button": 0})
        self._perform_actions("pointer", actions)

    def click_element(self, selector):
        self.drag_mouse(selector)

    def press_keys(self, *keys):
        """Press ``keys`` together."""
        actions = [{"type": name, "value": key} for name in ("keyDown", "keyUp") for key in keys]
        self._perform_actions("key", actions)

    def _perform_actions(self, source_type, actions):
        source = {"type": source_type, "id": source_type, "actions": actions}
        self.send_command("input.performActions", context=self.context, actions=[source])


@contextmanager
def run_firefox(profile_directory, loopback_name):
    """Headless Firefox, in which the host ``loopback_name`` resolves to loopback."""
    preferences = {
        "network.dns.localDomains": loopback_name,
        "dom.security.https_first": False,
        "browser.download.folderList": 2,
        "browser.download.dir": str(profile_directory),
        "browser.download.alwaysOpenPanel": False,
    }
    lines = [
        f"user_pref({json.dumps(name)}, {json.dumps(x)});\n" for name, x in preferences.items()
    ]
    (profile_directory / "user.js").write_text("".join(lines))
    command = [FIREFOX, "--headless", "--remote-debugging-port=0", "--profile", profile_directory]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            address_file = profile_directory / "WebDriverBiDiServer.json"
            address = json.loads(
                wait_until(lambda: address_file.exists() and address_file.read_text())
            )
            url = f"ws://127.0.0.1:{address['ws_port']}/session"
            with connect(url, proxy=None, max_size=None) as connection:
                yield Tab(connection)
        finally:
            process.terminate()
