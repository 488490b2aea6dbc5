/* A table and its bias, which are split alike in one of several ways, and a vector that never is. Gradients
   depend only on the batch, the element and its weight, so any two engines can be compared. */
#ifndef SHERD_TEST_TABLE_H
#define SHERD_TEST_TABLE_H

#include "test/engine/rig.h"

enum { TABLE, BIAS, VECTOR, TABLE_TENSORS };
enum { TABLE_ROWS = 67, TABLE_WIDTH = 101, TABLE_UNITS = 5 };

/* The table and bias are added to unit 0, and the vector to unit 1. */
enum cut {
    UNCUT,
    IN_THREE, /* from rows 0, 11 and 40, in units 2, 0 and 1 */
    IN_FOUR,  /* from rows 0, 1, 30 and 66, in units 1 to 4; unit 0 is left empty */
    CUTS
};

/* Not yet committed. `flags` are those of all tensors. */
sherd_engine *describe_table(const struct job *job, enum cut cut, int flags, const char *config);

/* Committed, with random weights. */
sherd_engine *make_table(const struct job *job, enum cut cut, const char *config);

/* Hands in every unit, from the last to the first; or only those that have some of the table. */
void differentiate_table(sherd_engine *engine, int batch, bool only_table);

/* A step for each of these batches, which are the same on all ranks. */
void train_table(sherd_engine *engine, int first_batch, int count);

/* The largest difference between two engines in a field of any tensor; NaN is infinitely far. */
double table_difference(sherd_engine *one, sherd_engine *other, const char *field);

#endif
