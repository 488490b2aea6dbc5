/* The user data's share of the budget. */
#ifndef SHERD_LIB_API_USER_DATA_H
#define SHERD_LIB_API_USER_DATA_H

#include "lib/api/engine.h"

/* The memory that user data may take in all. */
int64_t sherd_user_room(const sherd_engine *engine);

/* After they have changed. */
void sherd_charge_user_data(sherd_engine *engine);

#endif
