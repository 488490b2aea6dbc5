/* The files of a Hugging Face folder that say how a model's text is read and written: its tokenizer, chat
   templates and generation config. */
#ifndef SHERD_LIB_CHECKPOINT_TOKENIZER_FILES_H
#define SHERD_LIB_CHECKPOINT_TOKENIZER_FILES_H

#include <limits.h>
#include <stdbool.h>

#include "lib/checkpoint/user_data.h"

/* The user data that hold a line for each of these files of the model's own folder. */
#define SHERD_TOKENIZER_HASHES "sherd.tokenizer"

#define SHERD_TEMPLATE_FOLDER "additional_chat_templates"

struct sherd_tokenizer_files {
    char **names; /* relative to the folder */
    int count;
    bool has_tokenizer; /* and not just a generation config */
};

/* A folder that is NULL or missing has none. Free the list even if this fails. */
int sherd_list_tokenizer_files(struct sherd_tokenizer_files *list, const char *folder);
void sherd_free_tokenizer_files(struct sherd_tokenizer_files *list);

bool sherd_has_tokenizer_file(const struct sherd_tokenizer_files *list, const char *name);

enum { SHERD_HASH_LINE_SIZE = NAME_MAX + 64 };

/* Writes the file's line for SHERD_TOKENIZER_HASHES. */
int sherd_hash_tokenizer_file(const char *folder, const char *name, char line[SHERD_HASH_LINE_SIZE]);

/* Remembers the folder, and puts those lines into the user data, within their `room`. */
int sherd_note_source_folder(struct sherd_user_data *data, const char *dir, int64_t room);

#endif
