# Compiles a library and an MPI benchmark on each cluster, and runs it at several sizes.
# The nodes need a C compiler, MPI, and an attribute named cluster.
name: flops
parameters:
  cluster: ALL
  size: [128, 256]
attrs: {cluster: "{cluster}"}
nodes: 2
walltime: 10m
results: results/{cluster}-{size}
max_running_per: {cluster: 2}
steps:
  - name: library
    put: [multiply.c, multiply.h]
    run: cc -O2 -c multiply.c && ar rc libmultiply.a multiply.o
    get: [libmultiply.a]
  - name: benchmark
    needs: [library]
    put: [flops.c, multiply.h]
    run: mpicc -O2 -o flops flops.c -L. -lmultiply
    get: [flops]
  - name: measure
    needs: [benchmark]
    processes: 2
    run: ./flops "$size" flops.csv
    get: [flops.csv]
gather: flops.csv
