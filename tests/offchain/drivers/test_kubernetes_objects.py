from dataclasses import replace

from tests.offchain.drivers.fakes.containers import container_template
from tests.offchain.drivers.support import spec
from tidegate.drivers.kubernetes_objects import KubernetesOptions, job


def test_an_offer_that_names_no_gpu_takes_any_machine():
    selector = {"product": "{gpu}", "zone": "{region}-1", "gpu-worker": ""}
    options = KubernetesOptions(in_cluster=True, allow_plain_http=True, node_selector=selector)
    pod = job(container_template(), options, replace(spec(1), gpu=""))["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"zone": "eu-1", "gpu-worker": ""}
