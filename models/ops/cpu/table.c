/* The CPU as a processor. This file itself is compiled for the baseline instruction set. */
#include "config.h"

#include CBLAS_HEADER
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/pages.h"
#include "base/rlimit.h"
#include "models/ops/cpu/cpu.h"

static double workspace_bytes(const struct sherd_processor *cpu, const struct sherd_workload *workload)
{
    const struct sherd_attention_shape *shape = &workload->attention;
    double bands = 2. * SHERD_CPU_BAND * cpu->threads * (double)shape->length;
    double shared_keys = shape->heads > shape->groups ? 2. * (double)(shape->heads * shape->depth) : 0;
    double floats = bands + shared_keys * (double)shape->length;
    floats = fmax(floats, (double)(2 * workload->tokens + workload->table_width));
    if (sherd_type_size(cpu->working_type) == 2)
        floats = fmax(floats, (double)sherd_max(workload->tile_elements + workload->tile_width,
                                                2 * workload->norm_width));
    double bytes = fmax(floats * sizeof(float), (double)workload->norm_planes * 2 * sizeof(double));
    return fmax(bytes, workload->convolution_bytes);
}

/* Two pools of threads that spin while idle take each other's cores, so the products are left to a BLAS that
   has a pool of its own. */
static bool blas_has_threads(void)
{
#ifdef HAVE_OPENBLAS
    return openblas_get_parallel() == OPENBLAS_THREAD && openblas_get_num_threads() > 1;
#else
    return false;
#endif
}

#ifdef HAVE_OPENBLAS
/* OpenBLAS maps a buffer for each thread at its first large product, and tries for ever if that fails. So
   under a limit we look for the room ourselves, and have it taken before anything else can. */
static int claim_blas_buffers(int threads)
{
    enum { BUFFER_MIB = 130, SIDE = 256 };
    static _Atomic int claimed;
    if (threads <= claimed || !sherd_mappings_are_limited())
        return 0;
    /* The threads' stacks come first. */
    ON_EACH(threads)
    (void)sched_yield();
    float *squares = calloc((size_t)(threads + 1) * SIDE * SIDE, sizeof *squares);
    size_t bytes = (size_t)(threads - claimed) * BUFFER_MIB << 20;
    void *room =
        squares ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (room != MAP_FAILED) {
        munmap(room, bytes);
        AMONG(threads)
        for (int64_t thread = 1; thread <= threads; thread++)
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, SIDE, SIDE, SIDE, 1, squares, SIDE,
                        squares, SIDE, 0, squares + thread * SIDE * SIDE, SIDE);
        claimed = threads;
    }
    free(squares);
    return room != MAP_FAILED
               ? 0
               : FAIL(SHERD_ERR_MEMORY,
                      "ulimit -v or -d leaves no room for OpenBLAS, which maps %d MiB for each of %d "
                      "threads; raise it, or lower sherd.threads and OPENBLAS_NUM_THREADS",
                      BUFFER_MIB, threads);
}
#endif

static int open_cpu(struct sherd_processor *cpu)
{
    static const struct sherd_model_kernels *const built[] = {
        &sherd_model_fp32_c,
#ifdef HAVE_AVX2
        &sherd_model_fp32_avx2,
#endif
#ifdef HAVE_AVX512
        &sherd_model_fp32_avx512,
#endif
#ifdef HAVE_NEON
        &sherd_model_fp32_neon,
#endif
    };
    char isa[256];
    TRY(sherd_describe(cpu->engine, "isa", isa, sizeof isa));
    if (blas_has_threads())
        cpu->threads = 1;
#ifdef HAVE_OPENBLAS
    TRY(claim_blas_buffers(cpu->threads));
#endif
    for (int i = 0; i < SHERD_COUNT_OF(built); i++)
        if (strcmp(built[i]->isa, isa) == 0) {
            cpu->kernels = cpu->working_type == SHERD_F64 ? built[i]->fp64 : built[i];
            return 0;
        }
    return FAIL(SHERD_ERR_UNSUPPORTED, "the models were built without the engine's %s kernels", isa);
}

static void close_cpu(struct sherd_processor *cpu)
{
    cpu->kernels = NULL;
}

static void select_nothing(const struct sherd_processor *cpu)
{
    (void)cpu;
}

static int use_no_stream(const struct sherd_processor *cpu, void *stream)
{
    (void)cpu, (void)stream;
    return 0;
}

static bool holds_nothing(const struct sherd_processor *cpu, const void *memory)
{
    (void)cpu, (void)memory;
    return false;
}

static int allocate(const struct sherd_processor *cpu, double bytes, void **memory)
{
    (void)cpu;
    bool is_large = bytes >= SHERD_HUGE_PAGE;
    *memory = NULL;
    /* An overcommitting kernel would grant more than there is, and kill the job at the first step. */
    if ((is_large && bytes > (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE)) ||
        posix_memalign(memory, is_large ? SHERD_HUGE_PAGE : SHERD_ARRAY_ALIGNMENT, (size_t)bytes) != 0)
        return FAIL(SHERD_ERR_MEMORY, "the host is out of memory");
    if (is_large)
        madvise(*memory, (size_t)bytes, MADV_HUGEPAGE);
    return 0;
}

static void release(const struct sherd_processor *cpu, void *memory)
{
    (void)cpu;
    free(memory);
}

static int copy(const struct sherd_processor *cpu, void *to, const void *from, int64_t bytes)
{
    (void)cpu;
    if (bytes > 0)
        memcpy(to, from, (size_t)bytes);
    return 0;
}

const struct sherd_ops sherd_cpu_ops = {
    .workspace_bytes = workspace_bytes,
    .convolution_bytes = sherd_cpu_convolution_bytes,
    .open = open_cpu,
    .close = close_cpu,
    .enter = select_nothing,
    .leave = select_nothing,
    .use_stream = use_no_stream,
    .allocate = allocate,
    .release = release,
    .holds = holds_nothing,
    .upload = copy,
    .download = copy,
    .sum = sherd_cpu_sum,
    .product = sherd_cpu_product,
    .column_sums = sherd_cpu_column_sums,
    .norm = sherd_cpu_norm,
    .norm_backward = sherd_cpu_norm_backward,
    .activate = sherd_cpu_activate,
    .activate_backward = sherd_cpu_activate_backward,
    .rotate = sherd_cpu_rotate,
    .attend = sherd_cpu_attend,
    .attend_backward = sherd_cpu_attend_backward,
    .embed = sherd_cpu_embed,
    .embed_backward = sherd_cpu_embed_backward,
    .fold_logits = sherd_cpu_fold_logits,
    .logits_backward = sherd_cpu_logits_backward,
    .combine = sherd_cpu_combine,
    .scale = sherd_cpu_scale,
    .convolve = sherd_cpu_convolve,
    .convolve_backward = sherd_cpu_convolve_backward,
    .resample = sherd_cpu_resample,
    .resample_backward = sherd_cpu_resample_backward,
    .group_norm = sherd_cpu_group_norm,
    .group_norm_backward = sherd_cpu_group_norm_backward,
    .score = sherd_cpu_score,
};
