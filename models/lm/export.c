/* A language model as a Hugging Face folder: what the engine exports, and the tokenizer. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "models/lm/lm.h"

enum { PATH_SIZE = PATH_MAX + NAME_MAX };

static bool copy_stream(FILE *from, const char *path)
{
    char buffer[BUFSIZ];
    remove(path);
    FILE *to = fopen(path, "wbx");
    if (!to)
        return false;
    while (!feof(from) && !ferror(from) && !ferror(to))
        fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, from), to);
    bool copied = !ferror(from) && !ferror(to) && fflush(to) == 0 && fsync(fileno(to)) == 0;
    return fclose(to) == 0 && copied;
}

/* By way of a draft, since the target may be the source itself, or a link into Hugging Face's cache. */
static int copy_if_present(const char *source, const char *dir, const char *name)
{
    char from_path[PATH_SIZE], to_path[PATH_SIZE], draft[PATH_SIZE];
    snprintf(from_path, sizeof from_path, "%s/%s", source, name);
    snprintf(to_path, sizeof to_path, "%s/%s", dir, name);
    snprintf(draft, sizeof draft, "%s/.sherd-copy.draft", dir);
    FILE *from = fopen(from_path, "rb");
    if (!from && errno == ENOENT)
        return 0;
    int status = 0;
    if (!from || !copy_stream(from, draft) || rename(draft, to_path) != 0) {
        status = FAIL(SHERD_ERR_IO, "cannot copy %s to %s: %s", from_path, dir, strerror(errno));
        remove(draft);
    }
    if (from)
        fclose(from);
    return status;
}

static int copy_tokenizer(const sherd_gpt2 *model, const char *dir)
{
    static const char *const names[] = {
        SHERD_TOKENIZER_FILES,    "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "generation_config.json", "chat_template.jinja",   "chat_template.json",      NULL};
    for (const char *const *name = names; model->source.is_folder && *name; name++)
        TRY(copy_if_present(model->source.name, dir, *name));
    return 0;
}

int sherd_gpt2_export(sherd_gpt2 *model, const char *dir, int type)
{
    TRY(sherd_lm_check_attached(model));
    sherd_engine *engine = model->engine;
    double rank;
    TRY(sherd_stat(engine, "rank", &rank));
    TRY(sherd_export_weights(engine, dir, type, 0));
    return sherd_agree(engine, rank == 0 ? copy_tokenizer(model, dir) : 0);
}
