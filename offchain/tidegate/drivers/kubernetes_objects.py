"""A node as Kubernetes objects: a Job, which owns a Secret and a Service of the same name."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from tidegate.drivers.loading import DriverOptions
from tidegate.drivers.protocol import NodeSpec, NodeTag
from tidegate.drivers.template import NodeTemplate

Json = dict[str, Any]

SCOPE_LABEL, NODE_LABEL = "tidegate/scope", "tidegate/node"
_MARGIN_SECONDS = 120
"""Time for a renewal to arrive, and for the cluster's clock to differ."""
_KEEP_ENDED_SECONDS = 600


class KubernetesOptions(DriverOptions):
    kubeconfig: Path | None = None
    """Never taken from KUBECONFIG or the home folder, where it might lead to some other cluster."""
    context: str | None = None
    in_cluster: bool = False
    """Use the service account of the keeper's own pod."""
    namespace: str | None = Field(default=None, pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    allow_plain_http: bool = False
    node_host: str | None = Field(default=None, pattern=r"^([\w.-]+|\[[0-9a-fA-F:]+\])$")
    """For a keeper outside the cluster: a machine of the cluster, on which each Service then gets a port."""
    gpu_resource: str = "nvidia.com/gpu"
    node_selector: dict[str, str] = {}
    """Values may use the offer's {gpu} and {region}."""
    runtime_class: str | None = None
    image_pull_secret: str | None = None
    poll_seconds: float = Field(default=2, ge=0, le=60)
    give_up_seconds: float = Field(default=300, gt=0, le=3600)
    """How long a pod may lack a machine, its image or its configuration."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.kubeconfig is not None) == self.in_cluster:
            raise ValueError("set either kubeconfig or in_cluster")
        if not self.allow_plain_http:
            raise ValueError("a Service has no TLS: if the cluster's network may see prompts, set allow_plain_http")
        return self


def deadline_seconds(spec: NodeSpec, started_at: float) -> int:
    return max(1, math.ceil(spec.expires_at - started_at)) + _MARGIN_SECONDS


def job(template: NodeTemplate, options: KubernetesOptions, spec: NodeSpec) -> Json:
    """A Job rather than a Deployment, since the cluster ends a Job at its deadline even if the keeper has died."""
    size = template.resources
    amounts = {"cpu": str(size.cpus), "memory": f"{size.memory_gib}Gi", "ephemeral-storage": f"{size.storage_gib}Gi"}
    gpus = {options.gpu_resource: str(size.gpus)} if size.gpus else {}
    container: Json = {
        "name": "node",
        "image": template.image,
        # Kubernetes reads $(NAME) as a variable, and $$ as one dollar sign.
        "command": [argument.replace("$", "$$") for argument in template.render_container(spec)[0]],
        "envFrom": [{"secretRef": {"name": str(spec.tag)}}],
        "ports": [{"containerPort": template.port}],
        "resources": {"requests": amounts, "limits": {"memory": amounts["memory"], **gpus}},
        "readinessProbe": {
            "httpGet": {"path": template.health_path, "port": template.port},
            "periodSeconds": 5,
            "timeoutSeconds": 5,
        },
        "securityContext": {"allowPrivilegeEscalation": False},
    }
    pod: Json = {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": _node_selector(options, spec),
        "tolerations": [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in gpus],
    }
    if size.shared_memory_gib:
        pod["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{size.shared_memory_gib}Gi"}}]
        container["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
    if options.runtime_class:
        pod["runtimeClassName"] = options.runtime_class
    if options.image_pull_secret:
        pod["imagePullSecrets"] = [{"name": options.image_pull_secret}]
    body = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": deadline_seconds(spec, time.time()),
        "ttlSecondsAfterFinished": _KEEP_ENDED_SECONDS,
        "template": {"metadata": {"labels": _labels(spec.tag)}, "spec": pod},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": _metadata(spec.tag), "spec": body}


def secret(env: Mapping[str, str], tag: NodeTag, job_uid: str) -> Json:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": _metadata(tag, job_uid), "stringData": dict(env)}


def service(template: NodeTemplate, options: KubernetesOptions, tag: NodeTag, job_uid: str) -> Json:
    body = {
        "type": "NodePort" if options.node_host else "ClusterIP",
        "selector": {NODE_LABEL: str(tag)},
        "ports": [{"port": template.port}],
    }
    return {"apiVersion": "v1", "kind": "Service", "metadata": _metadata(tag, job_uid), "spec": body}


def _node_selector(options: KubernetesOptions, spec: NodeSpec) -> dict[str, str]:
    """An offer that names no GPU or region takes any, whereas an empty label would match no machine."""
    unnamed = [placeholder for placeholder, value in (("{gpu}", spec.gpu), ("{region}", spec.region)) if not value]
    return {
        label: value.replace("{gpu}", spec.gpu).replace("{region}", spec.region)
        for label, value in options.node_selector.items()
        if not any(placeholder in value for placeholder in unnamed)
    }


def _labels(tag: NodeTag) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "tidegate", SCOPE_LABEL: tag.scope, NODE_LABEL: str(tag)}


def _metadata(tag: NodeTag, job_uid: str | None = None) -> Json:
    owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": str(tag), "uid": job_uid}]
    return {"name": str(tag), "labels": _labels(tag), **({"ownerReferences": owners} if job_uid else {})}
