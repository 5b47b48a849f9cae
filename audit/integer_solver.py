"""Answers one of halmos's queries with cvc5, which reads 256-bit words as integers.

Solvers that work bit by bit can't finish a product or a quotient of two unknowns. PyPI's cvc5 has no command line.
"""

import sys

import cvc5

solver = cvc5.Solver(cvc5.TermManager())
solver.setOption("solve-bv-as-int", "sum")
solver.setOption("incremental", "false")
solver.setOption("produce-models", "true")
parser = cvc5.InputParser(solver)
parser.setFileInput(cvc5.InputLanguage.SMT_LIB_2_6, sys.argv[1])
while not (command := parser.nextCommand()).isNull():
    print(command.invoke(solver, parser.getSymbolManager()), end="")
