/* Takes the place of cudnn_convolution.c in a build without cuDNN's headers. */
#include "models/ops/cuda/cudnn_convolution.h"

int sherd_cudnn_convolve(struct sherd_cudnn_convolutions **cudnn, cudaStream_t stream,
                         const struct sherd_convolution_pass *pass, bool add, void *workspace,
                         int64_t workspace_bytes, const char **refusal)
{
    (void)cudnn, (void)stream, (void)pass, (void)add, (void)workspace, (void)workspace_bytes;
    *refusal = "Sherd was configured without cuDNN 9; see --with-cudnn";
    return 0;
}

void sherd_cudnn_convolutions_close(struct sherd_cudnn_convolutions *cudnn)
{
    (void)cudnn;
}
