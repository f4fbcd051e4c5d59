/* misbehave abort|crash|quit|hang: what the last rank does while the others wait for it. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* MPICH unlinks a segment as soon as all ranks have it. With STALL set, a rank stops just before. */
int unlink(const char *path) {
    while (getenv("STALL") && strstr(path, "shar_tmp")) pause();
    return unlinkat(AT_FDCWD, path, 0);
}

int main(int argc, char **argv) {
    int rank, size;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) {
        fprintf(stderr, "the last of %d will %s\n", size, argv[1]);
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
        if (!strcmp(argv[1], "crash")) raise(SIGKILL);
        if (!strcmp(argv[1], "quit")) exit(0);
    }
    for (;;) pause();
}
