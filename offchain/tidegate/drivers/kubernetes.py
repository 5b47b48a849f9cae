"""Runs each node as a pod of a Kubernetes cluster."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any

import httpx2
import yaml
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.resources.authorization_v1 import SelfSubjectAccessReview
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod, Secret, Service
from lightkube.types import CascadeType, PatchType

from tidegate.drivers import kubernetes_objects as objects
from tidegate.drivers.api import CALL_SECONDS, CONNECT_SECONDS, Refused, Unanswered, failure
from tidegate.drivers.credentials import scrub
from tidegate.drivers.kubernetes_objects import NODE_LABEL, SCOPE_LABEL, Json, KubernetesOptions
from tidegate.drivers.polling import PollTimer
from tidegate.drivers.protocol import CannotDeliver, DriverConfigError, DriverError, Node, NodeSpec, NodeState, NodeTag
from tidegate.drivers.template import NodeTemplate
from tidegate.retrying import retrying

PAGE_SIZE = 200
PERMISSIONS = {
    ("batch", "jobs"): ("create", "get", "list", "patch", "delete"),
    ("", "services"): ("create", "get", "list", "delete"),
    ("", "secrets"): ("create", "get", "delete"),
    ("", "pods"): ("list",),
}
_KINDS: dict[str, Any] = {"Job": Job, "Secret": Secret, "Service": Service}
_ENDINGS = ("FailureTarget", "Failed", "Complete")
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")


class KubernetesDriver:
    """An object counts as a node's only if it has both the node's name and its label."""

    Options = KubernetesOptions

    def __init__(self, options: KubernetesOptions, template: NodeTemplate) -> None:
        template.require_image("kubernetes")
        self._options, self._template = options, template
        self._client = _connect(options)
        self._furnished: set[NodeTag] = set()
        self._timer = PollTimer(options.poll_seconds)
        self._listed: dict[str, Sequence[Node]] = {}

    async def start(self, spec: NodeSpec) -> None:
        try:
            await self._furnish(spec, await self._ensure(objects.job(self._template, self._options, spec), spec))
        except Refused as error:
            await self.stop(spec.tag)
            raise CannotDeliver(str(error)) from None
        finally:
            self._timer.expire(spec.tag.scope)

    async def renew(self, spec: NodeSpec) -> None:
        job = await self._get(Job, spec.tag)
        if job is None or _ending(job):
            return
        if spec.tag not in self._furnished:  # an earlier keeper may have died halfway through the start
            await self._furnish(spec, job)
        patch = {"spec": {"activeDeadlineSeconds": objects.deadline_seconds(spec, _created_at(job))}}
        await self._call(lambda: self._client.patch(Job, str(spec.tag), patch, patch_type=PatchType.MERGE))

    async def stop(self, tag: NodeTag) -> None:
        self._furnished.discard(tag)
        # The Job goes last, so that a stop which is cut short is still listed, and tried again.
        for kind in (Service, Secret, Job):
            if await self._get(kind, tag):
                await self._delete(kind, tag)
        self._timer.expire(tag.scope)

    async def list(self, scope: str) -> Sequence[Node]:
        if self._timer.is_due(scope):
            self._listed[scope] = await self._survey(scope)
            self._timer.polled(scope)
        return self._listed[scope]

    def preview(self, spec: NodeSpec) -> str:
        uid = "<the Job's>"
        documents = [objects.job(self._template, self._options, spec), *self._dependents(spec, uid, masked=True)]
        return f"# In namespace {self._client.namespace}\n{yaml.safe_dump_all(documents, sort_keys=False)}"

    async def check(self) -> str:
        namespace = self._client.namespace
        missing = [
            f"{verb} {resource}"
            for (group, resource), verbs in PERMISSIONS.items()
            for verb in verbs
            if not await self._may({"namespace": namespace, "group": group, "resource": resource, "verb": verb})
        ]
        if missing:
            raise DriverError(f"the account may not {', '.join(missing)} in {namespace}; bind it to a Role that may")
        return f"the account has every permission that it needs in namespace {namespace}"

    async def close(self) -> None:
        await self._client.close()

    async def _survey(self, scope: str) -> Sequence[Node]:
        jobs, pods, services = [await self._labelled(kind, scope) for kind in (Job, Pod, Service)]
        pod_of = {owner["uid"]: pod for pod in pods for owner in pod["metadata"].get("ownerReferences", [])}
        service_of = {service["metadata"]["name"]: service for service in services}
        return [
            self._describe(tag, job, pod_of.get(job["metadata"]["uid"], {}), service_of.get(str(tag)))
            for job in jobs
            if (tag := NodeTag.parse(job["metadata"]["name"])) and tag.scope == scope and _belongs(job, tag)
        ]

    def _describe(self, tag: NodeTag, job: Json, pod: Json, service: Json | None) -> Node:
        containers = pod.get("status", {}).get("containerStatuses")
        state = containers[0].get("state", {}) if containers else {}
        if ended := state.get("terminated"):
            return Node(tag, NodeState.FAILED, None, f"exited with status {ended['exitCode']} ({ended.get('reason')})")
        if ending := _ending(job):
            return Node(tag, NodeState.FAILED, None, f"its Job ended: {ending.get('message') or ending['type']}")
        if service and _condition(pod, "Ready").get("status") == "True":
            return Node(tag, NodeState.RUNNING, self._url(service))
        obstacle = _obstacle(pod, state.get("waiting", {}))
        is_stuck = obstacle and time.time() - _created_at(job) > self._options.give_up_seconds
        return Node(tag, NodeState.FAILED if is_stuck else NodeState.STARTING, None, obstacle)

    def _url(self, service: Json) -> str:
        port = service["spec"]["ports"][0]
        if self._options.node_host and "nodePort" in port:
            return f"http://{self._options.node_host}:{port['nodePort']}"
        return f"http://{service['metadata']['name']}.{self._client.namespace}.svc:{port['port']}"

    def _dependents(self, spec: NodeSpec, job_uid: str, masked: bool = False) -> Sequence[Json]:
        return [
            objects.secret(self._template.render_container(spec, masked)[1], spec.tag, job_uid),
            objects.service(self._template, self._options, spec.tag, job_uid),
        ]

    async def _furnish(self, spec: NodeSpec, job: Json) -> None:
        for document in self._dependents(spec, job["metadata"]["uid"]):
            await self._ensure(document, spec)
        self._furnished.add(spec.tag)

    async def _ensure(self, document: Json, spec: NodeSpec) -> Json:
        """Create the object unless the node has it already. Applying it instead would overwrite a stranger's."""
        kind = _KINDS[document["kind"]]
        try:
            created = await self._call(lambda: self._client.create(kind.from_dict(document)), spec.api_key)
        except Refused as error:
            if existing := error.status == 409 and await self._get(kind, spec.tag):
                return existing
            raise
        return dict(created.to_dict())

    async def _get(self, kind: Any, tag: NodeTag) -> Json | None:
        found = await self._call(lambda: self._client.get(kind, str(tag)), missing_ok=True)
        return document if found and _belongs(document := found.to_dict(), tag) else None

    async def _delete(self, kind: Any, tag: NodeTag) -> None:
        # Without a cascade, a Job's pod would run on.
        await self._call(lambda: self._client.delete(kind, str(tag), cascade=CascadeType.BACKGROUND), missing_ok=True)

    async def _labelled(self, kind: Any, scope: str) -> Sequence[Json]:
        async def pages() -> Sequence[Json]:
            found = self._client.list(kind, labels={SCOPE_LABEL: scope}, chunk_size=PAGE_SIZE)
            return [item.to_dict() async for item in found]

        documents: Sequence[Json] = await self._call(pages)
        return documents

    async def _may(self, action: Json) -> bool:
        review = SelfSubjectAccessReview.from_dict({"spec": {"resourceAttributes": action}})
        return bool((await self._call(lambda: self._client.create(review))).status.allowed)

    async def _call(self, request: Callable[[], Awaitable[Any]], hide: str = "", missing_ok: bool = False) -> Any:
        async def attempt() -> Any:
            try:
                # The client's own limits cover neither a reply that trickles nor an exec plug-in that hangs.
                async with asyncio.timeout(CALL_SECONDS):
                    return await request()
            except ApiError as error:
                status = error.response.status_code
                if missing_ok and status == 404:
                    return None
                message = scrub(str(error.status.message), [hide, *self._template.secrets().values()])
                raise failure(f"Kubernetes answered HTTP {status}: {message}", status) from None
            except (httpx2.HTTPError, TimeoutError) as error:
                raise Unanswered(f"Kubernetes gave no answer ({type(error).__name__})") from None
            except (ConfigError, OSError):
                raise Refused("the kubeconfig's token file or exec plug-in (v1beta1 only) gave no token") from None

        return await retrying(Unanswered)(attempt)


def _connect(options: KubernetesOptions) -> AsyncClient:
    source = options.kubeconfig or "the pod's service account"
    timeout = httpx2.Timeout(CALL_SECONDS, connect=CONNECT_SECONDS)
    try:
        config = KubeConfig.from_file(options.kubeconfig) if options.kubeconfig else KubeConfig.from_service_account()
        return AsyncClient(config.get(options.context), options.namespace, timeout, trust_env=False)
    except Exception as error:  # lightkube lets through whatever a malformed file raises, which may quote a token
        cause = error if isinstance(error, ConfigError) else f"it is malformed ({type(error).__name__})"
        raise DriverConfigError(f"driver 'kubernetes' can't use {source}: {cause}") from None


def _belongs(document: Json, tag: NodeTag) -> bool:
    return bool(document["metadata"].get("labels", {}).get(NODE_LABEL) == str(tag))


def _created_at(document: Json) -> float:
    return datetime.fromisoformat(str(document["metadata"]["creationTimestamp"])).timestamp()


def _condition(document: Json, kind: str) -> Json:
    return next((found for found in document.get("status", {}).get("conditions", []) if found["type"] == kind), {})


def _ending(job: Json) -> Json | None:
    return next((found for kind in _ENDINGS if (found := _condition(job, kind)).get("status") == "True"), None)


def _obstacle(pod: Json, waiting: Json) -> str:
    """What keeps the container from running, other than time."""
    if not pod:
        return "its Job has no pod; look at the namespace's quota and admission rules"
    if (scheduled := _condition(pod, "PodScheduled")).get("status") == "False":
        return f"no machine can take its pod: {scheduled.get('message')}"
    if waiting.get("reason") not in (None, *_ORDINARY_WAITS):
        return f"{waiting['reason']}: {waiting.get('message')}"
    return ""
