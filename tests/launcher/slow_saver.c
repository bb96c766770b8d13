/*
 * slow_saver HOW: on SIGTERM or SIGUSR1, saves as GROMACS does, which is after Open MPI's abort
 * would have killed it. HOW is "saves", "forgets" to write the file, "crashes" while saving, or is
 * "deaf" and has no handler. The file `saved` holds the number of saves so far.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t signals;

static void count(int number) { signals += number > 0; }

int main(int argc, char **argv) {
    int rank, ranks, saves = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    signal(SIGTERM, strcmp(argv[1], "deaf") ? count : SIG_DFL);
    signal(SIGUSR1, count);
    FILE *file = fopen("saved", "r");
    if (file && fscanf(file, "%d", &saves) != 1) return 2;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("READY on %d ranks after %d saves\n", ranks, saves);
    fflush(stdout);

    while (!signals) usleep(10000);
    if (!strcmp(argv[1], "crashes") && rank == 0) {
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    for (int i = 0; i < 250 && strcmp(argv[1], "forgets"); i++) usleep(10000);
    if (signals > 1) return 3;
    if (rank == 0 && !strcmp(argv[1], "saves")) {
        file = fopen("saved", "w");
        fprintf(file, "%d", saves + 1);
        fclose(file);
    }
    MPI_Finalize();
    return 1;
}
