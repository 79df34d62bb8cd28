"""The Kubernetes manifests and compose files, read as data."""

from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from boxscout.settings import ServerSettings

ROOT = Path(__file__).parents[2]
MANIFESTS = [x for x in ROOT.glob("docker/kubernetes/*/*.yaml") if x.stem != "kustomization"]


def read_yaml(path):
    return yaml.safe_load((ROOT / path).read_text())


@pytest.mark.parametrize("path", sorted(MANIFESTS), ids=lambda x: f"{x.parent.name}-{x.stem}")
def test_manifest_matches_kubernetes_schema(path):
    assert kubernetes_validate.validate(read_yaml(path), "1.33", strict=True) == "1.33"
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(read_yaml(path) | {"specs": {}}, "1.33", strict=True)


def test_pod_ports_and_probes_match_server(server):
    pod, defaults = (
        read_yaml("docker/kubernetes/cpu/deployment.yaml")["spec"]["template"]["spec"],
        ServerSettings(),
    )
    (container,) = pod["containers"]
    ports = {entry["name"]: entry["containerPort"] for entry in container["ports"]}
    assert ports == {"http": defaults.http_port, "grpc": defaults.grpc_port}
    pre_stop_seconds = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert pod["terminationGracePeriodSeconds"] > pre_stop_seconds + defaults.shutdown_timeout
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert httpx.get(server.url + container[probe]["httpGet"]["path"]).is_success


def test_compose_passes_publish_address():
    service = read_yaml("compose.yaml")["services"]["boxscout"]
    variables = dict(entry.partition("=")[::2] for entry in service["environment"])
    assert all(entry.startswith(variables["BOXSCOUT_PUBLISH"]) for entry in service["ports"])
    # The others are fixed by the port mapping, or name files that the container does not have.
    excluded = {"host", "http_port", "grpc_port", "model", "tls_cert", "tls_key"}
    names = ServerSettings.model_fields.keys() - excluded
    assert variables.keys() == {f"BOXSCOUT_{name.upper()}" for name in names}


def test_image_uses_the_project_python_version():
    version = (ROOT / ".python-version").read_text().strip()
    assert f"ARG BASE=python:{version}-" in (ROOT / "docker/Dockerfile").read_text()
