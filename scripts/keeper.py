"""`ape run keeper`"""

from tidegate.cli.ape import keeper

cli = keeper
