"""Sherd's recipe. In the source tree: spack repo add packaging/spack && spack dev-build sherd@main"""

# Spack supplies the build systems' classes only to this form of the import.
# mypy: disable-error-code="name-defined,misc,call-arg"
from spack.package import *


class Sherd(AutotoolsPackage, CudaPackage):
    """ZeRO for MPI programs: shards a model's weights, gradients and optimizer state over ranks, and
    offloads them to pinned memory or NVMe."""

    manual_download = True
    license("MIT")
    version("main")

    variant("models", default=True, description="The models and the sherd command")
    variant("fortran", default=True, description="The Fortran module")
    variant("uring", default=True, description="Offload through io_uring")
    variant("netcdf", default=True, when="+models", description="Data in NetCDF files")
    variant("openmp", default=True, description="Threads")
    variant("cudnn", default=False, when="+cuda+models", description="Fast kernels")
    variant(
        "cudnn_frontend",
        default="none",
        values=str,
        when="+cudnn",
        description="The folder that has include/cudnn_frontend.h",
    )

    for tool in ("autoconf", "automake", "libtool", "m4"):
        depends_on(tool, type="build", when="@main")
    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("pkgconfig", type="build")
    depends_on("cunit", type="test")
    depends_on("mpi@3:")
    depends_on("hwloc@2:")
    depends_on("jansson@2.12:")
    depends_on("xxhash@0.8:")
    depends_on("blas", when="+models")
    depends_on("netcdf-c", when="+netcdf")
    depends_on("liburing", when="+uring")
    depends_on("cuda@12:", when="+cuda")
    depends_on("cudnn@9.10.2:", when="+cudnn")
    conflicts("+cudnn cudnn_frontend=none", msg="+cudnn needs cudnn_frontend=FOLDER")
    conflicts("platform=darwin", msg="Sherd runs only on Linux")

    def configure_args(self) -> list[str]:
        spec = self.spec
        arguments = [
            f"MPICC={spec['mpi'].mpicc}",
            f"--with-libxxhash={spec['xxhash'].prefix}",
            *self.with_or_without("fortran"),
            *self.with_or_without("liburing", variant="uring"),
            *self.with_or_without("blas", variant="models"),
            *self.with_or_without("cuda", activation_value="prefix"),
            "--with-netcdf" if spec.satisfies("+netcdf") else "--without-netcdf",
            *self.enable_or_disable("openmp"),
        ]
        if spec.satisfies("+fortran"):
            arguments.append(f"MPIFC={spec['mpi'].mpifc}")
        if spec.satisfies("+models"):
            arguments.append(f"BLAS_CFLAGS={spec['blas'].headers.cpp_flags}")
            arguments.append(f"BLAS_LIBS={spec['blas'].libs.ld_flags}")
        if spec.satisfies("+cuda") and not spec.satisfies("cuda_arch=none"):
            arguments.append(
                f"--with-cuda-arch={','.join(spec.variants['cuda_arch'].value)}"
            )
        if spec.satisfies("+cudnn"):
            frontend = spec.variants["cudnn_frontend"].value
            arguments.append(f"--with-cudnn={spec['cudnn'].prefix}")
            arguments.append(f"--with-cudnn-frontend={frontend}")
        else:
            arguments.append("--without-cudnn")
        return arguments

    def test_example(self) -> None:
        """Builds the smallest example against the installed copy, and trains with it."""
        which(self.spec["mpi"].mpicc, required=True)(
            f"{self.prefix}/share/doc/sherd/examples/fit.c",
            f"-I{self.prefix.include}",
            f"-L{self.prefix.lib}",
            f"-Wl,-rpath,{self.prefix.lib}",
            "-lsherd",
            "-ofit",
        )
        which("./fit", required=True)()
