libmodels_la_SOURCES += models/ops/cuda/absent.c
