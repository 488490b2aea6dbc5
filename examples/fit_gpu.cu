/* fit.c on a GPU, with the optimizer offloaded to the host: the gradient comes from a kernel of the caller's.
   Build with: nvcc -ccbin mpicxx fit_gpu.cu $(pkg-config --cflags --libs sherd) */
#include <sherd.h>
#include <stdio.h>

constexpr int COUNT = 1000000, STEPS = 100, THREADS = 256;

static void require(bool held, const char *message)
{
    if (!held) {
        fprintf(stderr, "%s\n", message);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void check(int status)
{
    require(status == 0, sherd_last_error());
}

static void check(cudaError_t code)
{
    require(code == cudaSuccess, cudaGetErrorString(code));
}

static __global__ void differentiate(const float *weights, float *gradient, float *loss)
{
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < COUNT) {
        float error = weights[i] - (float)i / COUNT;
        gradient[i] += error;
        atomicAdd(loss, error * error / 2);
    }
}

int main(int argc, char **argv)
{
    int provided, unit, tensor;
    const int64_t shape[] = {COUNT};
    sherd_config *config;
    sherd_engine *engine;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    check(sherd_config_create(&config));
    check(sherd_config_set(config, "sherd.device", "cuda"));
    check(sherd_config_set(config, "zero_optimization.stage", "2"));
    check(sherd_config_set(config, "zero_optimization.offload_optimizer.device", "cpu"));
    check(sherd_config_set(config, "optimizer.params.lr", "0.05"));
    check(sherd_create(MPI_COMM_WORLD, config, &engine));

    /* Work on the GPU that Sherd found nearest, in a stream of our own. */
    double gpu;
    cudaStream_t stream;
    float *device_loss, loss;
    check(sherd_stat(engine, "gpu", &gpu));
    check(cudaSetDevice((int)gpu));
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(sherd_set_stream(engine, stream));
    check(cudaMalloc(&device_loss, sizeof loss));

    check(sherd_add_unit(engine, "field", &unit));
    check(sherd_add_tensor(engine, unit, "x", SHERD_F32, 1, shape, 0, &tensor));
    check(sherd_commit(engine));

    for (int step = 0; step < STEPS; step++) {
        const void *weights;
        void *gradient;
        check(sherd_acquire(engine, unit, SHERD_BACKWARD));
        check(sherd_weights(engine, tensor, SHERD_F32, &weights));
        check(sherd_gradient(engine, tensor, SHERD_F32, &gradient));
        check(cudaMemsetAsync(device_loss, 0, sizeof loss, stream));
        differentiate<<<(COUNT + THREADS - 1) / THREADS, THREADS, 0, stream>>>(
            (const float *)weights, (float *)gradient, device_loss);
        check(cudaGetLastError());
        check(sherd_release(engine, unit)); /* no need to wait for the kernel */
        check(sherd_step(engine));
    }
    check(cudaMemcpyAsync(&loss, device_loss, sizeof loss, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    printf("mean loss %.2g\n", loss / COUNT);

    check(sherd_free(engine));
    check(cudaFree(device_loss));
    check(cudaStreamDestroy(stream));
    sherd_config_free(config);
    MPI_Finalize();
    return !(loss / COUNT < 1e-4);
}
