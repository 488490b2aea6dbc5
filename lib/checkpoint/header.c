#include "lib/checkpoint/header.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/arith.h"
#include "base/pages.h"
#include "base/status.h"
#include "base/types.h"
#include "lib/checkpoint/safetensors.h"

char *sherd_quote(char *to, const char *text)
{
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            *to++ = '\\';
        if ((unsigned char)*text < ' ')
            to += sprintf(to, "\\u%04X", (unsigned)*text);
        else
            *to++ = *text;
    }
    *to = '\0';
    return to;
}

int sherd_format_entry(char text[SHERD_ENTRY_SIZE], const char *name, int type, int ndim,
                       const int64_t *shape, int64_t begin)
{
    int64_t bytes = sherd_type_size(type);
    char *end = sherd_quote(text + sprintf(text, ",\""), name);
    end += sprintf(end, "\":{\"dtype\":\"%s\",\"shape\":[", sherd_dtype_name(type));
    for (int axis = 0; axis < ndim; axis++) {
        end += sprintf(end, "%s%" PRId64, axis ? "," : "", shape[axis]);
        bytes *= shape[axis];
    }
    end += sprintf(end, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", begin, begin + bytes);
    return (int)(end - text);
}

int sherd_pad_header(int64_t length, int64_t *size)
{
    *size = sherd_round_up(length, SHERD_SMALLEST_PAGE);
    if (*size - SHERD_HEADER_LENGTH_SIZE <= SHERD_MOST_JSON_BYTES)
        return 0;
    return SHERD_FAIL(SHERD_ERR_UNSUPPORTED,
                      "the tensors need a header of %" PRId64 " bytes, but safetensors allows only %d",
                      length, SHERD_MOST_JSON_BYTES);
}
