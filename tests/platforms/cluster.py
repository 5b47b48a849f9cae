"""A real Kubernetes control plane on loopback, and a stand-in for the scheduler and kubelet that it lacks."""

import asyncio
import base64
import json
import os
import secrets
import ssl
import subprocess
import time
import urllib.request
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import pytest
import trustme
import yaml

from tests.offchain.drivers.fakes.containers import Containers
from tests.platforms.specs import ROOT
from tidegate.devnet.processes import free_ports

CONTROLLERS = "job,ttl-after-finished,garbagecollector,namespace,serviceaccount,resourcequota"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_GROUPS = {"jobs": "/apis/batch/v1", "roles": _RBAC, "rolebindings": _RBAC}


@dataclass
class ControlPlane:
    url: str
    token: str
    authority: Path

    @property
    def tls(self):
        return ssl.create_default_context(cafile=self.authority)

    def write_kubeconfig(self, path, token, namespace="default", url=None):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [
                {"name": "test", "cluster": {"server": url or self.url, "certificate-authority": str(self.authority)}}
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        }
        path.write_text(json.dumps(config))
        return path


@contextmanager
def control_plane(folder):
    programs = Path(os.environ.get("KUBERNETES_BIN") or ROOT / ".build" / "kubernetes" / "bin")
    port, *etcd_ports = free_ports(3)
    store, peer = (f"http://127.0.0.1:{number}" for number in etcd_ports)
    plane = ControlPlane(f"https://127.0.0.1:{port}", secrets.token_hex(16), folder / "ca.crt")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(plane.authority)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    (folder / "tokens.csv").write_text(f"{plane.token},admin,1,system:masters\n")

    with ExitStack() as exits:

        def run(program, flags):
            log = exits.enter_context((folder / f"{program}.log").open("wb"))
            command = [programs / program, *(f"--{name}={value}" for name, value in flags.items())]
            process = exits.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
            exits.callback(process.kill)

        etcd = {"listen-client-urls": store, "advertise-client-urls": store, "listen-peer-urls": peer}
        run("etcd", etcd | {"initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"})
        api = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": "tls.crt",
            "tls-private-key-file": "tls.key",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/20",
            "service-account-issuer": plane.url,
            "service-account-key-file": "tls.key",
            "service-account-signing-key-file": "tls.key",
        }
        run("kube-apiserver", api)
        _wait_for(plane, "/readyz", folder)
        kubeconfig = plane.write_kubeconfig(folder / "admin.json", plane.token)
        manager = {"kubeconfig": kubeconfig, "secure-port": 0, "leader-elect": "false", "controllers": CONTROLLERS}
        run("kube-controller-manager", manager)
        _wait_for(plane, "/api/v1/namespaces/default/serviceaccounts/default", folder)
        yield plane


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


def _wait_for(plane, path, folder):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=plane.tls)
    )
    request = urllib.request.Request(plane.url + path, headers={"Authorization": f"Bearer {plane.token}"})
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            return opener.open(request, timeout=5).close()
        except OSError:
            time.sleep(0.2)
    raise TimeoutError(f"Kubernetes does not serve {path}; its logs are in {folder}")


@dataclass
class Namespace:
    """Set up from the example's manifest. `token` is its keeper's, so the tests have the example's rights alone."""

    plane: ControlPlane
    session: aiohttp.ClientSession
    name: str
    token: str = ""
    runs_pods: bool = True
    containers: Containers = field(default_factory=Containers)

    async def call(self, method, path, body=None):
        """As the cluster's admin."""
        plural = path.partition("/")[0]
        root = "/api/v1" if plural == "namespaces" else f"{_GROUPS.get(plural, '/api/v1')}/namespaces/{self.name}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        url, data = f"{self.plane.url}{root}/{path}", body and json.dumps(body)
        async with self.session.request(method, url, data=data, headers={"Content-Type": kind}) as reply:
            assert reply.ok or reply.status == 404, await reply.text()
            return await reply.json() if reply.ok else None

    async def items(self, plural):
        return (await self.call("GET", plural))["items"]

    async def leftovers(self):
        return [
            item["metadata"]["name"]
            for kind in ("jobs", "pods", "services", "secrets")
            for item in await self.items(kind)
        ]

    async def add_stranger(self, name):
        pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "other:1"}]}}
        await self.call("POST", "jobs", {"metadata": {"name": name}, "spec": {"suspend": True, "template": pod}})

    async def set_status(self, pod, **status):
        await self.call("PATCH", f"pods/{pod['metadata']['name']}/status", {"status": status})

    def options(self, folder, url=None, **changes):
        kubeconfig = self.plane.write_kubeconfig(folder / f"{self.name}.json", self.token, self.name, url)
        return {
            "kubeconfig": str(kubeconfig),
            "allow_plain_http": True,
            "node_host": "127.0.0.1",
            "poll_seconds": 0,
        } | changes

    async def act_as_kubelet(self):
        while True:
            pods = {
                p["metadata"]["uid"]: p for p in await self.items("pods") if "deletionTimestamp" not in p["metadata"]
            }
            for uid in self.containers.running.keys() - pods.keys():
                await self.containers.end(uid)
            for uid in pods.keys() - self.containers.running.keys():
                if self.runs_pods:
                    await self._run(pods[uid])
            await asyncio.sleep(0.1)

    async def _run(self, pod):
        """Listens on the node port of the Service that selects the pod, in place of kube-proxy."""
        (container,), labels = pod["spec"]["containers"], pod["metadata"]["labels"]
        secret = await self.call("GET", f"secrets/{container['envFrom'][0]['secretRef']['name']}")
        services = [found["spec"] for found in await self.items("services")]
        ports = [found["ports"][0] for found in services if found.get("selector", {"": ""}).items() <= labels.items()]
        if secret and ports:
            assert f"--port={ports[0]['targetPort']}" in container["command"]
            env = {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}
            await self.containers.run(pod["metadata"]["uid"], container["command"], env, ports[0].get("nodePort"))
            await self.set_status(pod, phase="Running", conditions=[{"type": "Ready", "status": "True"}])


@asynccontextmanager
async def new_namespace(plane):
    headers = {"Authorization": f"Bearer {plane.token}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(ssl=plane.tls)) as session:
        space = Namespace(plane, session, f"test-{secrets.token_hex(4)}")
        manifest = (ROOT / "examples" / "platforms" / "kubernetes-rbac.yaml").read_text()
        for document in yaml.safe_load_all(manifest.replace("tidegate", space.name)):
            await space.call("POST", f"{document['kind'].lower()}s", document)
        space.token = (await space.call("POST", "serviceaccounts/keeper/token", {"spec": {}}))["status"]["token"]
        kubelet = asyncio.create_task(space.act_as_kubelet())
        try:
            yield space
        finally:
            if not kubelet.cancel():
                kubelet.result()
            await asyncio.wait([kubelet])
            await space.containers.close()
