/* flops SIZE FILE: multiplies two square matrices, each rank its share of the rows. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "multiply.h"

static void fail(const char *problem)
{
    fprintf(stderr, "flops: %s\n", problem);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static double *matrix(size_t cells, double value)
{
    double *m = calloc(cells + 1, sizeof *m);
    if (!m)
        fail("out of memory");
    for (size_t i = 0; i < cells; i++)
        m[i] = value;
    return m;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 3 || atoi(argv[1]) < 1)
        fail("usage: flops SIZE FILE");

    size_t n = atoi(argv[1]), rows = n * (rank + 1) / ranks - n * rank / ranks;
    double *a = matrix(rows * n, 1), *b = matrix(n * n, 2), *c = matrix(rows * n, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    double began = MPI_Wtime();
    multiply(rows, n, a, b, c);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - began, own = 0, sum, operations = 2.0 * n * n * n;

    for (size_t i = 0; i < rows * n; i++)
        own += c[i];
    MPI_Reduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        /* With ones and twos, the product's cells add up to the number of operations. */
        if (sum != operations)
            fail("the product is wrong");
        FILE *file = fopen(argv[2], "w");
        if (!file)
            fail("cannot write the file");
        fprintf(file, "ranks,seconds,gflops\n%d,%.6f,%.4g\n", ranks, seconds,
                operations / seconds / 1e9);
        if (fclose(file))
            fail("cannot write the file");
    }
    MPI_Finalize();
    return 0;
}
