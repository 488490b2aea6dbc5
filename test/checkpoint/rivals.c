/* Trials of two jobs that save in one folder as fast as they can, and are killed at random times. Each trial
   is the restart of the one before. RIVAL_TRIALS sets their number; make check-rivals runs 200.

   In two trials of every four the jobs pose as running on machines of their own. Leases are short. In every
   third trial, one job has two ranks. */
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "lib/checkpoint/claimant.h"
#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

enum { JOBS = 2, KEEP = 3, PATIENCE_SECONDS = 60 };

static const char *program;
static bool is_remote;

// NOLINTBEGIN(bugprone-reserved-identifier)
struct sherd_claimant __real_sherd_claimant_self(uint64_t folder);

struct sherd_claimant __wrap_sherd_claimant_self(uint64_t folder)
{
    struct sherd_claimant self = __real_sherd_claimant_self(folder);
    self.machine += is_remote ? self.process : 0;
    self.renewal_milliseconds = 10;
    return self;
}
// NOLINTEND(bugprone-reserved-identifier)

/* ---- A job ---- */

/* Reports, a line each: P and each rank's process; S and the step after each commit; R if it is refused;
   L if it has lost its claim; or E and an error. */
static void save_until_killed(void)
{
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct job job = job_on(ranks);
    struct path dir = scratch_path("saves");
    dprintf(STDOUT_FILENO, "P %d\n", (int)getpid());
    alarm(2 * PATIENCE_SECONDS);
    sherd_engine *engine = make_pair(&job, "");
    sherd_claim *claim = NULL;
    int status = sherd_agree(engine, job.rank == 0 ? sherd_claim_create(dir.text, &claim) : 0);
    if (!status && (status = sherd_load(engine, dir.text, NULL, 0)) == SHERD_ERR_NO_CHECKPOINT)
        status = 0;
    status = status ? status : sherd_keep_checkpoints(engine, KEEP);
    while (!status) {
        int step = (int)statistic(engine, "step");
        status =
            sherd_save(engine, dir.text, step % 3 ? NULL : "again", step % 2 ? SHERD_SAVE_BACKGROUND : 0);
        if (!status)
            step_with(engine, -1);
        status = status ? status : sherd_finish_save(engine);
        if (!status && job.rank == 0)
            dprintf(STDOUT_FILENO, "S %d\n", step);
    }
    const char *error = sherd_last_error();
    if (job.rank == 0)
        dprintf(STDOUT_FILENO, "%c %s\n",
                strstr(error, "another job is saving")  ? 'R'
                : strstr(error, "took the folder over") ? 'L'
                                                        : 'E',
                error);
    sherd_free(engine);
    sherd_claim_free(claim);
}

/* ---- The trials ---- */

struct rival {
    pid_t child, ranks[2];
    int rank_count, started, saves;
    FILE *reports;
    bool has_ended;
};

static struct {
    int step, saves, refusals, takeovers, kills, kills_in_a_save, verified;
} totals;

static struct rival launch(int ranks, bool remote)
{
    int ends[2];
    REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    struct path command =
        named("exec %s \"$0\" --%s", ranks > 1 ? "$MPIEXEC $MPIEXEC_NP 2" : "", remote ? "remote" : "local");
    struct rival rival = {.child = fork(), .rank_count = ranks};
    REQUIRE(rival.child >= 0);
    if (rival.child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(open("/dev/null", O_RDWR), STDERR_FILENO); /* the launcher's complaints about the kill */
        dup2(STDERR_FILENO, STDIN_FILENO);
        setenv("TMPDIR", test_scratch_dir(), 1); /* for what a killed MPI leaves */
        setenv("OMPI_MCA_btl_vader_backing_directory", test_scratch_dir(), 1);
        setenv("OMPI_MCA_ess_singleton_isolated", "1", 1); /* these three make starts and ends quick */
        setenv("OMPI_MCA_pml", "ob1", 1);
        setenv("OMPI_MCA_odls_base_sigkill_timeout", "0", 1);
        execl("/bin/sh", "sh", "-c", command.text, program, (char *)NULL);
        _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    REQUIRE((rival.reports = fdopen(ends[0], "r")) && setvbuf(rival.reports, NULL, _IONBF, 0) == 0);
    return rival;
}

static void read_report(struct rival *rival)
{
    char line[4096];
    if (!fgets(line, sizeof line, rival->reports)) {
        rival->has_ended = true;
        return;
    }
    int number = (int)strtol(line + 1, NULL, 10);
    if (line[0] == 'P' && line[1] == ' ' && rival->started < rival->rank_count)
        rival->ranks[rival->started++] = number;
    if (line[0] == 'S' && line[1] == ' ') {
        rival->saves++;
        totals.saves++;
        totals.step = number > totals.step ? number : totals.step;
    }
    totals.refusals += strncmp(line, "R ", 2) == 0;
    totals.takeovers += strncmp(line, "L ", 2) == 0;
    if (!CHECK(strncmp(line, "E ", 2) != 0))
        fputs(line, stdout);
}

static void listen_for(struct rival *rivals, double seconds)
{
    for (double end = sherd_now() + seconds; sherd_now() < end;) {
        struct pollfd pipes[JOBS];
        for (int i = 0; i < JOBS; i++)
            pipes[i] = (struct pollfd){rivals[i].has_ended ? -1 : fileno(rivals[i].reports), POLLIN, 0};
        poll(pipes, JOBS, 1);
        for (int i = 0; i < JOBS; i++)
            if (pipes[i].revents)
                read_report(&rivals[i]);
    }
}

static void kill_rival(struct rival *rival)
{
    for (int i = 0; !rival->has_ended && i < rival->started; i++)
        kill(rival->ranks[i], SIGKILL);
    totals.kills += !rival->has_ended;
}

static void reap(struct rival *rival)
{
    if (!rival->has_ended && rival->started < rival->rank_count)
        kill(rival->child, SIGTERM);
    while (!rival->has_ended)
        read_report(rival);
    fclose(rival->reports);
    waitpid(rival->child, NULL, 0);
}

/* The latest must be no older than any save that was reported. */
static void check_whole(const char *path, int least_step)
{
    sherd_checkpoint *checkpoint;
    double step = -1;
    if (CHECK_OK(sherd_checkpoint_open(path, NULL, &checkpoint)) &&
        CHECK_OK(sherd_checkpoint_verify(checkpoint)))
        CHECK(!sherd_checkpoint_stat(checkpoint, "step", &step) && step >= least_step);
    sherd_checkpoint_close(checkpoint);
    totals.verified++;
}

static void check_folder(void)
{
    glob_t found;
    check_whole(scratch_path("saves").text, totals.step);
    REQUIRE(glob(scratch_path("saves/*/manifest.json").text, 0, NULL, &found) == 0);
    CHECK(found.gl_pathc <= KEEP + 2); /* each job may have died between a commit and its clean-up */
    for (size_t i = 0; i < found.gl_pathc; i++) {
        *strrchr(found.gl_pathv[i], '/') = '\0';
        check_whole(found.gl_pathv[i], 0);
    }
    globfree(&found);
    totals.kills_in_a_save += glob(scratch_path("saves/.sherd-claims/*-save-*").text, 0, NULL, &found) == 0;
    globfree(&found);
}

static void run_trial(int trial, uint64_t *random)
{
    bool remote = trial / 2 % 2;
    struct rival rivals[JOBS] = {launch(trial % 3 == 1 ? 2 : 1, remote), launch(1, remote)};
    double deadline = sherd_now() + PATIENCE_SECONDS;
    bool have_started = false;
    while (!(have_started && rivals[0].saves + rivals[1].saves > 0) && sherd_now() < deadline &&
           !(rivals[0].has_ended && rivals[1].has_ended)) {
        listen_for(rivals, 0.001);
        have_started = rivals[0].started == rivals[0].rank_count && rivals[1].started == rivals[1].rank_count;
    }
    CHECK(rivals[0].saves + rivals[1].saves > 0); /* or else the restart was blocked */
    int first = (int)(test_random(random) % JOBS);
    for (int i = 0; i < JOBS; i++) {
        listen_for(rivals, 1e-6 * (double)(test_random(random) % 100000));
        kill_rival(&rivals[(first + i) % JOBS]);
    }
    for (int i = 0; i < JOBS; i++)
        reap(&rivals[i]);
    check_folder();
}

static void kills_leave_every_checkpoint_whole_and_never_block_a_restart(void)
{
    const char *wanted = getenv("RIVAL_TRIALS");
    int trials = wanted ? (int)strtol(wanted, NULL, 10) : 4;
    uint64_t random = 1;
    for (int trial = 0; trial < trials; trial++) {
        test_context("trial %d", trial);
        run_trial(trial, &random);
    }
    printf("%d trials: %d commits, %d jobs refused, %d taken for dead, %d killed; %d trials ended inside a "
           "save; %d checkpoints verified\n",
           trials, totals.saves, totals.refusals, totals.takeovers, totals.kills, totals.kills_in_a_save,
           totals.verified);
}

int main(int argc, char **argv)
{
    static const struct test_case job[] = {TEST_CASE(save_until_killed), {0}};
    static const struct test_case cases[] = {
        TEST_CASE(kills_leave_every_checkpoint_whole_and_never_block_a_restart),
        {0},
    };
    program = argv[0];
    is_remote = argc > 1 && strcmp(argv[1], "--remote") == 0;
    if (is_remote || (argc > 1 && strcmp(argv[1], "--local") == 0))
        return test_main(1, argv, &(struct test_program){.ranks = "2", .cases = job});
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
