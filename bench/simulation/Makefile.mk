# simulate.py builds these with smpicc, outside "make check"; docs/simulation.md says how to run it.
EXTRA_DIST += \
	bench/simulation/baseline.py bench/simulation/checks.py bench/simulation/network.py \
	bench/simulation/report.py bench/simulation/simulate.py bench/simulation/steps.py \
	bench/simulation/folding.c bench/simulation/folding.h \
	bench/simulation/mpi_step.c bench/simulation/sherd_step.c \
	bench/simulation/smpi.h bench/simulation/smpi.mk \
	bench/simulation/preload.h bench/simulation/small_sends.c bench/simulation/solver_pauses.c \
	bench/simulation/timing.c bench/simulation/timing.h \
	bench/simulation/waits.c bench/simulation/waits.h
