#include "lib/plan/settings.h"

#include <jansson.h>

json_t *sherd_path_list(const char *text)
{
    json_t *list = json_loads(text, 0, NULL);
    bool valid = json_array_size(list) >= 1 && json_array_size(list) <= SHERD_MAX_PATHS;
    for (size_t i = 0; valid && i < json_array_size(list); i++)
        valid = json_string_length(json_array_get(list, i)) > 0;
    if (valid)
        return list;
    json_decref(list);
    return NULL;
}
