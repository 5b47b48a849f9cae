"""Asks all its arguments in one batch job, and takes back any refund."""

import os
import sys

from tidegate.client import Client, Inference, Outcome

questions = sys.argv[1:]
with Client("deployment.json", os.environ["TIDEGATE_RPC_URL"], os.environ["TIDEGATE_PRIVATE_KEY"]) as client:
    job = client.submit_job([Inference.chat(question, max_tokens=50) for question in questions])
    for item in client.job_results(job):
        if item.outcome == Outcome.DELIVERED and item.body:
            print(questions[item.index], "->", item.body["choices"][0]["message"]["content"])
        else:
            print(questions[item.index], "->", item.outcome.name.lower())
    print("Took back", client.deployment.currency.format(client.withdraw()))
