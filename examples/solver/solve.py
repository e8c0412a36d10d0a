#!/usr/bin/env python3
"""Runs an MPI program on four nodes, be they the site's own or leased.

usage, in this folder:
  mpicc -O2 -o solver solver.c
  ./solve.py [QUEUE]
"""

import sys

from cobaltlike.client import Cluster

queue = sys.argv[1] if sys.argv[1:] else "default"

with Cluster().allocate(nodes=4, walltime="1h", image="experimental", queue=queue) as nodes:
    nodes.put("input.dat")
    for host, result in nodes.run("uname -r", check=True).items():
        print(host, "runs Linux", result.stdout.strip())
    print(nodes.mpirun(["./solver"], processes=16, check=True).stdout, end="")
    for host, files in nodes.get("out/*.csv", "results/").items():
        print(host, "left", *(file.name for file in files))
