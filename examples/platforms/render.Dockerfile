# Dispersed can't override an image's command, so this image runs the one that the keeper puts in TIDEGATE_COMMAND.
FROM vllm/vllm-openai:v0.26.0
ENTRYPOINT ["python3", "-c", "import json, os; c = json.loads(os.environ['TIDEGATE_COMMAND']); os.execvp(c[0], c)"]
