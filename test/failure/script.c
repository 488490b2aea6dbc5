#include "test/failure/script.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "test/failure/faults.h"

/* Those before DECLARE can stand anywhere; they are never 0, since each is also a phase of the survey. */
enum action {
    FORWARD = 1,
    BACKWARD,
    RELEASE,
    STEP,
    READ,
    SAVE,
    SAVE_IN_BACKGROUND,
    FINISH_SAVE,
    LOAD,
    EXPORT,
    IMPORT,
    SUSPEND,
    RESUME,
    BEGIN_GATHER,
    END_GATHER,
    PREFETCH,
    REDUCE,
    JOIN,
    DAWDLE,
    DECLARE,
    COMMIT,
    WRITE,
    CREATE,
    FREE
};

/* ---- Writing scripts ---- */

static void insert(struct script *script, int at, struct call call)
{
    memmove(&script->calls[at + 1], &script->calls[at], (size_t)(script->length++ - at) * sizeof call);
    script->calls[at] = call;
}

static void add(struct script *script, enum action action, int unit)
{
    insert(script, script->length, (struct call){(int)action, unit});
}

static void add_step(struct script *script)
{
    for (int i = 0; i < 2 * TOY_UNITS; i++) {
        int unit = i < TOY_UNITS ? i : 2 * TOY_UNITS - 1 - i;
        add(script, i < TOY_UNITS ? FORWARD : BACKWARD, unit);
        add(script, RELEASE, unit);
    }
    add(script, STEP, 0);
}

struct script script_whole(void)
{
    static const enum action outline[] = {DECLARE,
                                          COMMIT,
                                          WRITE,
                                          STEP,
                                          SAVE,
                                          STEP,
                                          LOAD,
                                          SUSPEND,
                                          RESUME,
                                          STEP,
                                          BEGIN_GATHER,
                                          END_GATHER,
                                          SAVE_IN_BACKGROUND,
                                          STEP,
                                          FINISH_SAVE,
                                          EXPORT,
                                          IMPORT,
                                          READ};
    struct script script = {0};
    for (const enum action *action = outline; action < outline + sizeof outline / sizeof *outline; action++) {
        if (*action == STEP)
            add_step(&script);
        else
            for (int unit = 0; unit < (*action == WRITE || *action == READ ? TOY_UNITS : 1); unit++)
                add(&script, *action, unit);
    }
    return script;
}

static int draw(uint64_t *random, int count)
{
    return (int)(test_random(random) % (uint64_t)count);
}

static struct call cut(struct script *script, int at)
{
    struct call call = script->calls[at];
    memmove(&script->calls[at], &script->calls[at + 1], (size_t)(--script->length - at) * sizeof call);
    return call;
}

/* Gives a unit's calls to the next unit, and the reverse: a different job, but a valid one. */
static void exchange_units(struct script *script, int from, int unit)
{
    int next = (unit + 1) % TOY_UNITS;
    for (struct call *call = script->calls + from; call < script->calls + script->length; call++)
        if (call->unit == unit || call->unit == next)
            call->unit = unit + next - call->unit;
}

void script_perturb(struct script *script, uint64_t *random, char *text, size_t size)
{
    static const char *const changes[] = {"dropped",
                                          "repeated",
                                          "put off",
                                          "given any unit",
                                          "preceded by another",
                                          "preceded by an evaluation",
                                          "the first with two units exchanged",
                                          "late",
                                          "replaced by sherd_free"};
    int change = draw(random, sizeof changes / sizeof *changes), at = draw(random, script->length - 1);
    int unit = draw(random, TOY_UNITS);
    snprintf(text, size, "call %d is %s", at, changes[change]);
    switch (change) {
    case 0:
        cut(script, at);
        break;
    case 1:
        insert(script, at, script->calls[at]);
        break;
    case 2:
        insert(script, at + 1, cut(script, at));
        break;
    case 3:
        script->calls[at].unit = draw(random, TOY_UNITS + 1);
        break;
    case 4:
        insert(script, at, (struct call){FORWARD + draw(random, DECLARE - FORWARD), unit});
        break;
    case 5:
        insert(script, at, (struct call){RELEASE, unit});
        insert(script, at, (struct call){FORWARD, unit});
        break;
    case 6:
        exchange_units(script, at, unit);
        break;
    case 7:
        insert(script, at, (struct call){DAWDLE, 0});
        break;
    default:
        script->length = at;
    }
}

/* ---- Running them ---- */

struct run {
    struct toy toy;
    const char *dir;
    bool written[TOY_UNITS];
};

static void check_weights(struct run *run, int unit, const float *weights)
{
    if (run->written[unit])
        CHECK(toy_weights_are_right(&run->toy, unit, (int)toy_stat(&run->toy, "step"), weights));
}

static int check_held_weights(struct run *run, int unit)
{
    const void *weights;
    SHERD_TRY(sherd_weights(run->toy.engine, unit, SHERD_F32, &weights));
    check_weights(run, unit, weights);
    return 0;
}

static int perform(struct run *run, struct call call)
{
    static float values[SCRIPT_COUNT];
    sherd_engine *engine = run->toy.engine;
    int unit = call.unit;
    switch (call.action) {
    case DECLARE:
        return toy_declare(&run->toy);
    case COMMIT:
        return sherd_commit(engine);
    case WRITE:
        SHERD_TRY(toy_write(&run->toy, unit));
        run->written[unit] = true;
        return 0;
    case FORWARD:
        SHERD_TRY(sherd_acquire(engine, unit, SHERD_FORWARD));
        return check_held_weights(run, unit);
    case BACKWARD:
        SHERD_TRY(toy_differentiate(&run->toy, unit));
        return check_held_weights(run, unit);
    case RELEASE:
        return sherd_release(engine, unit);
    case STEP:
        return sherd_step(engine);
    case READ:
        SHERD_TRY(sherd_read(engine, unit, "weights", 0, SCRIPT_COUNT, SHERD_F32, values));
        check_weights(run, unit, values);
        return 0;
    case SAVE:
    case SAVE_IN_BACKGROUND:
        return sherd_save(engine, run->dir, NULL, call.action == SAVE ? 0 : SHERD_SAVE_BACKGROUND);
    case FINISH_SAVE:
        return sherd_finish_save(engine);
    case LOAD:
        return sherd_load(engine, run->dir, NULL, 0);
    case EXPORT:
        return sherd_export_weights(engine, run->dir, SHERD_F32, 0);
    case IMPORT:
        return sherd_import_weights(engine, run->dir, NULL);
    case SUSPEND:
        return sherd_suspend(engine);
    case RESUME:
        return sherd_resume(engine);
    case BEGIN_GATHER:
        SHERD_TRY(sherd_begin_gather(engine, SHERD_NO_EDITOR));
        return check_held_weights(run, TOY_UNITS - 1);
    case END_GATHER:
        return sherd_end_gather(engine);
    case PREFETCH:
        return sherd_prefetch(engine, unit);
    case REDUCE:
        return sherd_reduce(engine);
    case JOIN:
        return sherd_join(engine);
    default:
        usleep(20000);
        return 0;
    }
}

static void end_with(struct ending *ending, int status)
{
    if (!status || ending->status)
        return;
    ending->status = status;
    snprintf(ending->message, sizeof ending->message, "%s", sherd_last_error());
}

/* After a failure sherd_agree tells whether the engine is still usable; if so, the call gets a second try. */
static void perform_all(struct run *run, const struct script *script, struct ending *ending)
{
    for (const struct call *call = script->calls; call < script->calls + script->length; call++) {
        fault_survey.phase = call->action;
        if (perform(run, *call) == 0)
            continue;
        end_with(ending, sherd_agree(run->toy.engine, 0));
        if (ending->status) {
            CHECK_FAILS(sherd_save(run->toy.engine, run->dir, "stopped", 0), ending->status, ending->message);
            return;
        }
        if (ending->retries++ > 0 || !CHECK_OK(perform(run, *call)))
            test_give_up();
    }
}

struct ending script_run(const struct script *script, const char *settings, const char *dir)
{
    struct ending ending = {0};
    struct run run = {.dir = dir};
    sherd_config *config = toy_configure(&run.toy, MPI_COMM_WORLD, settings);
    run.toy.count = SCRIPT_COUNT;
    fault_survey.phase = CREATE;
    end_with(&ending, sherd_create(MPI_COMM_WORLD, config, &run.toy.engine));
    if (!ending.status)
        perform_all(&run, script, &ending);
    fault_survey.phase = FREE;
    end_with(&ending, toy_free(&run.toy));
    fault_survey.phase = 0;
    sherd_config_free(config);
    return ending;
}
