/* Finds the fastest plan that fits sherd.host_memory and sherd.device_memory, and says why one does not fit.
 */
#ifndef SHERD_LIB_PLAN_BUDGET_H
#define SHERD_LIB_PLAN_BUDGET_H

#include "lib/plan/plan.h"

#define SHERD_MIB (1024. * 1024)

/* Raises the request's thrift, and sets its spills and evictions, as far as the budgets need. */
void sherd_budget_fit(struct sherd_plan_request *request);

/* Whether the leanest plan for the request is within sherd.host_memory. */
bool sherd_can_fit_host_budget(const struct sherd_plan_request *request);

/* After fitting: how many of the first `most` extras (gpu_extras.h) there is room for. `free_device_bytes` is
   0 where it is not known. */
int sherd_affordable_extras(const struct sherd_plan_request *request, int most, int64_t free_device_bytes);

int sherd_budget_check(const struct sherd_plan *plan, const struct sherd_plan_request *request);

/* These fail, and name settings that would help, unless `sharers` ranks like this one fit `limit` bytes. The
   message gives `whose` before the limit. */
int sherd_check_host_memory(const struct sherd_plan *plan, const struct sherd_plan_request *request,
                            int64_t limit, int sharers, const char *whose);
int sherd_check_device_memory(const struct sherd_plan *plan, int64_t limit, int sharers, const char *whose);

#endif
