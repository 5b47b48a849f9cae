"""`ape run deploy`"""

from tidegate.cli.ape import deploy

cli = deploy
