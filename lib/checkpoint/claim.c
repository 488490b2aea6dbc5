#include "lib/checkpoint/claim.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/clock.h"
#include "base/directory.h"
#include "base/fp_env.h"
#include "lib/checkpoint/durable.h"
#include "lib/checkpoint/presence.h"

#define SERIAL_PREFIX "serial-"

enum { LONGEST_WAIT_SECONDS = 600, LONGEST_PAUSE_MICROSECONDS = 200000, CREATION_ATTEMPTS = 100 };

enum kind { CLAIM, TURN, SAVE, KINDS };

static const char *const kind_names[KINDS] = {"claim", "turn", "save-"};

/* Another claimant's file. */
struct sherd_claim_entry {
    char name[NAME_MAX + 1];
    struct sherd_claimant owner;
    enum kind kind;
    uint64_t save;
};

/* ---- The files, which are empty, so that a full disk can still be claimed and tidied ---- */

static int own_path(const struct sherd_claim *claim, enum kind kind, const char *detail, char path[PATH_MAX])
{
    struct sherd_name owner = sherd_claimant_name(&claim->self);
    return sherd_join_path(path, claim->folder,
                           sherd_namef("%s%s%s", owner.text, kind_names[kind], detail).text);
}

static int serial_path(const struct sherd_claim *claim, int64_t serial, char path[PATH_MAX])
{
    return sherd_join_path(path, claim->folder, sherd_namef(SERIAL_PREFIX "%" PRId64, serial).text);
}

static void delete_serial(const struct sherd_claim *claim, int64_t serial)
{
    char path[PATH_MAX];
    if (serial > 0 && !serial_path(claim, serial, path))
        unlink(path);
}

/* The last claimant to leave removes the folder, and may do so at any moment. */
static int create(const struct sherd_claim *claim, const char *path)
{
    for (int attempt = 1;; attempt++) {
        int descriptor = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (descriptor >= 0) {
            close(descriptor);
            return 0;
        }
        if ((errno != ENOENT && errno != ESTALE) || attempt == CREATION_ATTEMPTS ||
            (mkdir(claim->folder, 0777) != 0 && errno != EEXIST))
            return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot create a file in %s", claim->folder);
    }
}

static int add_entry(struct sherd_claim *claim, const char *name)
{
    if (strncmp(name, SERIAL_PREFIX, strlen(SERIAL_PREFIX)) == 0) {
        int64_t serial = sherd_clamp(strtoll(name + strlen(SERIAL_PREFIX), NULL, 10), 0, INT64_MAX / 2);
        delete_serial(claim, serial == claim->last_serial ? 0 : sherd_min(serial, claim->last_serial));
        claim->last_serial = sherd_max(serial, claim->last_serial);
        return 0;
    }
    struct sherd_claim_entry entry = {0};
    const char *rest = sherd_claimant_scan(name, &entry.owner);
    if (!rest || entry.owner.number == claim->self.number)
        return 0;
    while (entry.kind < KINDS && strncmp(rest, kind_names[entry.kind], strlen(kind_names[entry.kind])) != 0)
        entry.kind++;
    if (entry.kind == KINDS ||
        (entry.kind == SAVE && !sherd_scan_hex(rest + strlen(kind_names[SAVE]), &entry.save)))
        return 0;
    snprintf(entry.name, sizeof entry.name, "%s", name);
    SHERD_TRY_APPEND(claim->entries, claim->entry_count, entry);
    return 0;
}

static int list_entries(struct sherd_claim *claim)
{
    claim->entry_count = 0;
    claim->last_serial = 0;
    DIR *listing = opendir(claim->folder);
    if (!listing)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open the folder %s", claim->folder);
    int status = 0;
    for (const struct dirent *entry; !status && (errno = 0, entry = readdir(listing));)
        status = add_entry(claim, entry->d_name);
    if (!status && errno)
        status = SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot list the folder %s", claim->folder);
    closedir(listing);
    return status;
}

/* ---- Turns ---- */

/* An engine of this job is in the way only during its turn, or if it has died. */
static bool is_in_the_way(const struct sherd_claim *claim, const struct sherd_claim_entry *entry)
{
    return entry->kind == TURN || entry->owner.job != claim->self.job ||
           sherd_claimant_life(&claim->self, &entry->owner) == SHERD_LIFE_ENDED;
}

/* Claims come first, so that another job is refused without a wait for the end of its turn. */
static const struct sherd_claim_entry *find_obstacle(const struct sherd_claim *claim)
{
    for (enum kind kind = 0; kind < KINDS; kind++)
        for (int i = 0; i < claim->entry_count; i++)
            if (claim->entries[i].kind == kind && is_in_the_way(claim, &claim->entries[i]))
                return &claim->entries[i];
    return NULL;
}

/* Another job goes as a whole, so that its restart waits for one lease and not for each engine's. */
static bool goes_with(const struct sherd_claim *claim, const struct sherd_claimant *owner,
                      const struct sherd_claimant *dead)
{
    return owner->number == dead->number || (owner->job == dead->job && dead->job != claim->self.job);
}

static int evict(struct sherd_claim *claim, const struct sherd_claimant *owner)
{
    claim->needs_sweep = true;
    for (enum kind kind = 0; kind < KINDS; kind++)
        for (int i = 0; i < claim->entry_count; i++)
            if (claim->entries[i].kind == kind && goes_with(claim, &claim->entries[i].owner, owner))
                SHERD_TRY(sherd_delete_in(claim->folder, claim->entries[i].name));
    return 0;
}

static int refuse(const struct sherd_claim *claim, const struct sherd_claimant *rival)
{
    int length = (int)(strlen(claim->folder) - strlen("/" SHERD_CLAIMS_NAME));
    return SHERD_FAIL(SHERD_ERR_IO,
                      "another job is saving in %.*s (process %" PRIu64
                      " on %s machine); give each job a folder of its own",
                      length, claim->folder, rival->process,
                      rival->machine == claim->self.machine ? "this" : "another");
}

static int deal_with(struct sherd_claim *claim, const struct sherd_claim_entry *obstacle,
                     struct sherd_group *group)
{
    char path[PATH_MAX];
    enum sherd_lease_state state = SHERD_LEASE_ABANDONED;
    SHERD_TRY(sherd_join_path(path, claim->folder, obstacle->name));
    if (obstacle->kind != SAVE) /* which comes up only if its claim is gone */
        SHERD_TRY(sherd_lease_watch(path, &obstacle->owner, &claim->self, group, &state));
    if (state == SHERD_LEASE_ABANDONED)
        return evict(claim, &obstacle->owner);
    return state == SHERD_LEASE_HELD && obstacle->kind == CLAIM ? refuse(claim, &obstacle->owner) : 0;
}

/* Of two that announce themselves and then look, at least one sees the other. Whoever does steps back. */
static int wait_for_turn(struct sherd_claim *claim, struct sherd_group *group)
{
    double began = sherd_now();
    for (int64_t pause = 1000;; pause = sherd_min(2 * pause, LONGEST_PAUSE_MICROSECONDS)) {
        SHERD_TRY(create(claim, claim->turn_file));
        claim->has_turn = true;
        SHERD_TRY(list_entries(claim));
        const struct sherd_claim_entry *obstacle = find_obstacle(claim);
        if (!obstacle)
            return 0;
        sherd_claim_end_turn(claim);
        SHERD_TRY(deal_with(claim, obstacle, group));
        if (sherd_now() - began > LONGEST_WAIT_SECONDS)
            return SHERD_FAIL(SHERD_ERR_IO, "process %" PRIu64 " has held its turn in %s for over %d s",
                              obstacle->owner.process, claim->folder, LONGEST_WAIT_SECONDS);
        usleep((useconds_t)(sherd_unique_number() % (uint64_t)pause));
        SHERD_TRY(sherd_stay_present(group));
    }
}

int sherd_claim_check(struct sherd_claim *claim)
{
    int error = claim->is_held ? sherd_lease_renew(claim->claim_file) : ENOENT;
    if (error != ENOENT && error != ESTALE)
        return error ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "cannot renew the claim in %s", claim->folder)
                     : 0;
    claim->is_held = false;
    return SHERD_FAIL(SHERD_ERR_IO,
                      "this job's claim in %s is gone: it was deleted, or another job took the folder over "
                      "while this one stood still",
                      claim->folder);
}

static int take_turn(struct sherd_claim *claim, bool may_claim, struct sherd_group *group)
{
    if (!may_claim)
        SHERD_TRY(sherd_claim_check(claim));
    if (!claim->has_turn)
        SHERD_TRY(wait_for_turn(claim, group));
    int status = sherd_claim_check(claim);
    if (claim->is_held || !may_claim)
        return status;
    SHERD_TRY(create(claim, claim->claim_file));
    claim->is_held = claim->needs_sweep = true;
    return 0;
}

int sherd_claim_take_turn(struct sherd_claim *claim, bool may_claim, struct sherd_group *group)
{
    int status = take_turn(claim, may_claim, group);
    if (status)
        sherd_claim_end_turn(claim);
    return status;
}

/* A turn that stays keeps other engines waiting, so a failure to delete it gets a second try. */
void sherd_claim_end_turn(struct sherd_claim *claim)
{
    if (claim->has_turn && unlink(claim->turn_file) != 0 && errno != ENOENT)
        unlink(claim->turn_file);
    claim->has_turn = false;
}

/* ---- Saves ---- */

int sherd_claim_begin_save(struct sherd_claim *claim, uint64_t id, int64_t serial)
{
    char path[PATH_MAX];
    SHERD_TRY(serial_path(claim, serial, path));
    SHERD_TRY(create(claim, path));
    delete_serial(claim, claim->last_serial);
    claim->last_serial = serial;
    SHERD_TRY(own_path(claim, SAVE, sherd_hex(id).text, claim->save_file));
    return create(claim, claim->save_file);
}

void sherd_claim_end_save(struct sherd_claim *claim)
{
    if (*claim->save_file && unlink(claim->save_file) != 0 && errno != ENOENT)
        unlink(claim->save_file);
    *claim->save_file = '\0';
}

bool sherd_claim_is_live(const struct sherd_claim *claim, uint64_t id)
{
    for (int i = 0; i < claim->entry_count; i++)
        if (claim->entries[i].kind == SAVE && claim->entries[i].save == id)
            return true;
    return false;
}

/* ---- Beginning and end ---- */

int sherd_claim_open(const char *dir, struct sherd_claim **claim)
{
    struct stat facts;
    SHERD_TRY(SHERD_ALLOCATE(*claim, 0));
    struct sherd_claim *made = *claim;
    SHERD_TRY(sherd_create_folder(dir));
    if (stat(dir, &facts) != 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot look at the folder %s", dir);
    made->self = sherd_claimant_self(facts.st_ino);
    SHERD_TRY(sherd_join_path(made->folder, dir, SHERD_CLAIMS_NAME));
    SHERD_TRY(own_path(made, CLAIM, "", made->claim_file));
    SHERD_TRY(own_path(made, TURN, "", made->turn_file));
    return sherd_lease_start(&made->lease, made->claim_file, made->turn_file,
                             (int64_t)made->self.renewal_milliseconds);
}

int sherd_claim_create(const char *dir, sherd_claim **claim)
{
    char absolute[PATH_MAX];
    SHERD_TRY(sherd_check_pointer(claim, "claim"));
    *claim = NULL;
    SHERD_TRY(sherd_check_folder_argument(dir));
    sherd_absolute_path(absolute, dir);
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = sherd_claim_open(absolute, claim);
    if (!status)
        status = sherd_claim_take_turn(*claim, true, NULL);
    sherd_fp_leave(&callers);
    if (!status) {
        sherd_claim_end_turn(*claim);
        return 0;
    }
    sherd_claim_free(*claim);
    *claim = NULL;
    return status;
}

void sherd_claim_free(sherd_claim *claim)
{
    if (!claim)
        return;
    /* The caller may be about to report an error. */
    char message[SHERD_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", sherd_last_error());
    sherd_lease_stop(&claim->lease);
    sherd_claim_end_save(claim);
    sherd_claim_end_turn(claim);
    if (claim->is_held && unlink(claim->claim_file) == 0 && !list_entries(claim) && claim->entry_count == 0)
        delete_serial(claim, claim->last_serial);
    if (*claim->folder)
        rmdir(claim->folder); /* it stays if it holds anything */
    free(claim->entries);
    free(claim);
    (void)SHERD_FAIL(SHERD_ERR_IO, "%s", message);
}
