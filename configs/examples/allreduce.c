/* Each rank adds its number to a sum, and says what it saw. Try it with
 *     mpicc configs/examples/allreduce.c -o allreduce && bin/pilotage run --ranks 2 -- ./allreduce
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, sum, neighbours;
    const char *pilot = getenv("PILOTAGE_PILOT");
    MPI_Comm node;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    printf("rank=%d size=%d sum=%d sharing_memory=%d pilot=%s\n", rank, size, sum, neighbours, pilot ? pilot : "");
    MPI_Finalize();
    return 0;
}
