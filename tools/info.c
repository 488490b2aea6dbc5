/* sherd info: what this build has, and what each rank finds where it runs. */
#include <mpi.h>
#include <unistd.h>

#include "sherd.h"
#include "tools/blas.h"
#include "tools/commands.h"
#include "tools/job.h"

enum { FACT_SIZE = 256, LINE_SIZE = 6 * FACT_SIZE };

static int print_build(void)
{
    static const char *const names[] = {"version", "compiler", "mpi", "isas", NULL};
    for (const char *const *name = names; *name; name++) {
        char fact[FACT_SIZE];
        TRY(sherd_describe(NULL, *name, fact, sizeof fact));
        printf("%-10s%s\n", *name, fact);
    }
    printf("%-10s%s\n", "blas", blas_description());
    return 0;
}

static int describe_rank(int rank, char line[LINE_SIZE])
{
    char host[FACT_SIZE] = "", machine[FACT_SIZE], cpus[FACT_SIZE], isa[FACT_SIZE], io[FACT_SIZE];
    gethostname(host, sizeof host - 1);
    TRY(sherd_describe(NULL, "machine", machine, sizeof machine));
    TRY(sherd_describe(NULL, "cpus", cpus, sizeof cpus));
    TRY(sherd_describe(NULL, "isa", isa, sizeof isa));
    TRY(sherd_describe(NULL, "io", io, sizeof io));
    snprintf(line, LINE_SIZE, "rank %-4d host %s (%s), cpus %s, isa %s, io %s", rank, host, machine, cpus,
             isa, io);
    return 0;
}

static int print_info(struct job job)
{
    char line[LINE_SIZE] = "";
    TRY(job_agree(describe_rank(job.rank, line)));
    TRY(job_agree(job.rank == 0 ? print_build() : 0));
    if (job.rank > 0) {
        MPI_Ssend(line, sizeof line, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
        return 0;
    }
    puts(line);
    for (int rank = 1; rank < job.ranks; rank++) {
        MPI_Recv(line, sizeof line, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        puts(line);
    }
    return 0;
}

int command_info(int argc, char **argv)
{
    struct job job = job_start();
    if (argc == 1)
        return job_finish(print_info(job));
    if (!is_help_flag(argv[1])) {
        job_finish(FAIL(SHERD_ERR_ARGUMENT, "sherd info takes no arguments, but got \"%s\"", argv[1]));
        return EXIT_USAGE;
    }
    if (job.rank == 0)
        puts("Usage: [mpirun -np N] sherd info\n"
             "Describe this build, and each rank's host, CPUs, kernels and I/O.");
    return job_finish(0);
}
