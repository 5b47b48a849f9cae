"""`ape run verify`"""

from tidegate.cli.ape import verify

cli = verify
