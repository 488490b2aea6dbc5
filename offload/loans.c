/* A treap: a search tree that a pseudo-random priority in each node keeps shallow. */
#include "offload/loans.h"

#include <stdbool.h>
#include <stddef.h>

#include "base/arith.h"
#include "base/hash.h"

struct halves {
    struct sherd_loan *low, *high;
};

static uint64_t priority(const struct sherd_loan *loan)
{
    return sherd_hash_int(sherd_hash_int(0, loan->slot), sherd_loan_end(loan));
}

static bool ends_by(const struct sherd_loan *loan, int slot, int64_t offset)
{
    return loan->slot < slot || (loan->slot == slot && sherd_loan_end(loan) <= offset);
}

static int64_t widest_gap(const struct sherd_loan *tree)
{
    return tree ? tree->widest_gap : 0;
}

static struct sherd_loan *link(struct sherd_loan *left, struct sherd_loan *loan, struct sherd_loan *right)
{
    loan->left = left;
    loan->right = right;
    loan->widest_gap = sherd_max(loan->gap, sherd_max(widest_gap(left), widest_gap(right)));
    return loan;
}

/* Into the loans that end by that place, and the rest. */
static struct halves split(struct sherd_loan *tree, int slot, int64_t offset)
{
    if (!tree)
        return (struct halves){NULL, NULL};
    if (ends_by(tree, slot, offset)) {
        struct halves right = split(tree->right, slot, offset);
        return (struct halves){link(tree->left, tree, right.low), right.high};
    }
    struct halves left = split(tree->left, slot, offset);
    return (struct halves){left.low, link(left.high, tree, tree->right)};
}

static struct sherd_loan *join(struct sherd_loan *low, struct sherd_loan *high)
{
    if (!low || !high)
        return low ? low : high;
    return priority(low) > priority(high) ? link(low->left, low, join(low->right, high))
                                          : link(join(low, high->left), high, high->right);
}

/* Makes the last gap end at `offset`, and returns where it ended before. */
static int64_t end_last_gap(struct sherd_loan *tree, int64_t offset)
{
    int64_t before = tree->right ? end_last_gap(tree->right, offset) : sherd_loan_end(tree) + tree->gap;
    if (!tree->right)
        tree->gap = offset - sherd_loan_end(tree);
    link(tree->left, tree, tree->right);
    return before;
}

void sherd_loans_append(struct sherd_loan **loans, struct sherd_loan *start)
{
    *loans = join(*loans, link(NULL, start, NULL));
}

void sherd_loans_insert(struct sherd_loan **loans, struct sherd_loan *loan)
{
    struct halves around = split(*loans, loan->slot, loan->offset);
    loan->gap = (around.low ? end_last_gap(around.low, loan->offset) : 0) - sherd_loan_end(loan);
    *loans = join(join(around.low, link(NULL, loan, NULL)), around.high);
}

void sherd_loans_remove(struct sherd_loan **loans, const struct sherd_loan *loan)
{
    struct halves around = split(*loans, loan->slot, sherd_loan_end(loan));
    struct sherd_loan *earlier = split(around.low, loan->slot, sherd_loan_end(loan) - 1).low;
    if (earlier && loan->bytes > 0)
        end_last_gap(earlier, sherd_loan_end(loan) + loan->gap);
    *loans = join(earlier, around.high);
}

struct sherd_loan *sherd_loans_find_gap(struct sherd_loan *loans, int slot, int64_t bytes)
{
    for (; loans && loans->widest_gap >= bytes; loans = loans->right) {
        if (loans->slot < slot)
            continue;
        struct sherd_loan *earlier = sherd_loans_find_gap(loans->left, slot, bytes);
        if (earlier || loans->gap >= bytes)
            return earlier ? earlier : loans;
    }
    return NULL;
}

struct sherd_loan *sherd_loans_before(struct sherd_loan *loans, int slot, int64_t offset)
{
    struct sherd_loan *last = NULL;
    while (loans) {
        last = ends_by(loans, slot, offset) ? loans : last;
        loans = last == loans ? loans->right : loans->left;
    }
    return last;
}
