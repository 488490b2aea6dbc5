# Builds the library and the two programs with smpicc. simulate.py runs this in a folder of its own, with
# SOURCE set to the top of the tree. Sherd's configure cannot be used, because smpicc links no programs.
VPATH = $(SOURCE)
CC := $(shell command -v ccache) smpicc
CPPFLAGS = -D_GNU_SOURCE= -DSMPI_NO_OVERRIDE_MALLOC -DSHERD_ISA=c -DSHERD_PLAIN_C -I. -I$(SOURCE) -I$(SOURCE)/include
CFLAGS = -std=c11 -O1 -ffp-contract=off -MMD -MP

optional = offload/ring.c lib/runtime/gpu/cuda.c
library := $(filter-out $(optional),$(shell cd $(SOURCE) && find base kernels mpi offload lib -name '*.c'))
sherd_step = $(library) bench/common.c $(addprefix bench/simulation/,sherd_step.c folding.c timing.c waits.c)
mpi_step = bench/simulation/mpi_step.c bench/simulation/timing.c
wrapped = MPI_Irecv MPI_Isend MPI_Test sherd_back_off smpi_clock_gettime memcpy mmap sherd_parallel_for

all: sherd_step mpi_step preload.so

sherd_step: $(sherd_step:.c=.o)
	$(CC) -o $@ $^ $(wrapped:%=-Wl,--wrap=%) -Wl,-Bsymbolic -lhwloc -ljansson -lxxhash

mpi_step: $(mpi_step:.c=.o)
	$(CC) -o $@ $^

preload.so: $(addprefix bench/simulation/,preload.h small_sends.c solver_pauses.c)
	cc -D_GNU_SOURCE -std=c11 -O2 -I$(SOURCE) -shared -fPIC -o $@ $(filter %.c,$^) -ldl -lm

%.o: %.c | config.h
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

# smpicc includes unistd.h everywhere, and this file has a link() of its own.
offload/loans.o: CC = cc -fPIC

config.h:
	printf '#define PACKAGE_%s "simulated"\n' STRING VERSION >$@

-include $(sherd_step:.c=.d) $(mpi_step:.c=.d)
