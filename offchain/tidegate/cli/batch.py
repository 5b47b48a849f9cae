"""`tidegate batch`: jobs in OpenAI's batch format."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from tidegate.cli.session import FILE, Session, json_option, max_fee_option, model_option, with_session, yes_option
from tidegate.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.client import JobStatus

job_argument = click.argument("job", type=click.IntRange(1, 2**32 - 1))


@click.group()
def batch() -> None:
    """Run a file of requests at the batch price."""


@batch.command()
@click.argument("file", type=FILE)
@click.option("--within", help="The job's deadline, such as 6h.  [default: 1d]")
@model_option
@max_fee_option
@yes_option
@with_session
async def submit(
    session: Session, file: Path, within: str | None, model: str | None, max_fee: str | None, yes: bool
) -> None:
    """Check FILE, pay for it as one private job, and print the job's number."""
    from tidegate.client.batch_file import read_batch
    from tidegate.units import parse_duration

    lifetime, lines = parse_duration(within) if within else None, read_batch(file)
    requests, largest = [line.request for line in lines], max(lines, key=lambda line: line.request.units())
    async with session.client(model or requests[0].body.get("model")) as client:
        intake, _ = await session.chain.read(client.pool.queue.get_intake())
        if (units := largest.request.units()) > intake.max_units:
            raise TidegateError(
                f"{file}, line {largest.number}: needs {units:,} units; the limit is {intake.max_units:,}"
            )
        click.echo(f"{len(lines):,} requests, each at the {units:,} units that line {largest.number} needs.", err=True)
        agreed = await session.agree_fee("Pay", lambda: client.quote_job(len(lines), units), yes, max_fee)
        click.echo(await client.submit_job(requests, lifetime, [line.custom_id for line in lines], agreed))


@batch.command()
@job_argument
@click.option("--watch", is_flag=True, help="Stay until the job has ended.")
@json_option
@model_option
@with_session
async def status(session: Session, job: int, watch: bool, as_json: bool, model: str | None) -> None:
    """Show how far JOB has come."""
    from tidegate.client import JobStatus

    queue = session.deployment.pool(model).queue
    with _progress_bar(job, hidden=as_json) as show:
        while True:
            progress = JobStatus.of(job, await session.chain.read(queue.get_job(job)))
            show(progress)
            if progress.done or not watch:
                break
            await _pause(session)
    if as_json:
        click.echo(json.dumps(asdict(progress) | {"done": progress.done}))


@batch.command()
@job_argument
@click.option("--output", "-o", type=click.File("w", "utf-8", atomic=True), default="-", help="[default: print them]")
@click.option("--partial", is_flag=True, help="Give what has ended so far, instead of waiting.")
@model_option
@with_session
async def results(session: Session, job: int, output: TextIO, partial: bool, model: str | None) -> None:
    """Wait for JOB, check its answers against the chain, and write them as JSON Lines."""
    from tidegate.client.batch_file import result_line

    async with session.client(model) as client:
        labels = await client.job_labels(job)
        with _progress_bar(job) as show:
            items = await client.job_results(job, wait=not partial, progress=show)
    output.write("".join(json.dumps(result_line(job, item, labels[item.index])) + "\n" for item in items))


@batch.command()
@job_argument
@model_option
@with_session
async def cancel(session: Session, job: int, model: str | None) -> None:
    """Refund the requests of JOB that no node has started on."""
    async with session.client(model) as client:
        click.echo(f"{await client.cancel_job(job):,} requests were refunded to your balance.")


async def _pause(session: Session) -> None:
    import asyncio

    await asyncio.sleep(max(session.chain.profile.block_seconds, 1))


@contextmanager
def _progress_bar(job: int, hidden: bool = False) -> Iterator[Callable[["JobStatus"], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    counts = "{task.fields[served]:,} served, {task.fields[refunded]:,} refunded, of {task.total:,}"
    with Progress(f"Job {job}", BarColumn(), counts, console=Console(stderr=True, quiet=hidden)) as bar:
        task = bar.add_task("", total=0, served=0, refunded=0)
        yield lambda now: bar.update(
            task, total=now.inputs, completed=now.served + now.refunded, served=now.served, refunded=now.refunded
        )


COMMANDS = [batch]
