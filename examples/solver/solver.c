/* Finds pi as the area under 4 / (1 + x^2), in as many strips as input.dat says. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static void fail(const char *problem)
{
    fprintf(stderr, "solver: %s\n", problem);
    MPI_Abort(MPI_COMM_WORLD, 2);
    exit(2);
}

int main(int argc, char **argv)
{
    int rank, ranks;
    long strips;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    FILE *file = fopen("input.dat", "r");
    if (!file || fscanf(file, "%ld", &strips) != 1 || strips < 1)
        fail("input.dat must hold the number of strips");
    fclose(file);

    double share = 0, pi;
    for (long i = rank; i < strips; i += ranks) {
        double x = (i + 0.5) / strips;
        share += 4 / (1 + x * x) / strips;
    }
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d ranks make pi %.8f\n", ranks, pi);

    char name[32];
    snprintf(name, sizeof name, "out/%02d.csv", rank);
    mkdir("out", 0777);
    if (!(file = fopen(name, "w")))
        fail("cannot write to the folder out");
    fprintf(file, "rank,share\n%d,%.12f\n", rank, share);
    if (fclose(file))
        fail("cannot write to the folder out");
    MPI_Finalize();
    return 0;
}
