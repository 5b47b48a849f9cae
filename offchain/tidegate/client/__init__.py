"""Sends requests and batch jobs to a pool. `Client` and `AsyncClient` have the same methods."""

from tidegate.chain.enums import Outcome
from tidegate.client.asynchronous import AsyncClient
from tidegate.client.blocking import Client
from tidegate.client.results import Answer, JobItem, JobStatus, NotAnswered
from tidegate.inference import Inference

__all__ = ["Answer", "AsyncClient", "Client", "Inference", "JobItem", "JobStatus", "NotAnswered", "Outcome"]
